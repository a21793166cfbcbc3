//! `import --notation`: a trust policy and its stores, as policies that give the same verdicts.
//!
//! In Notation one statement applies to an image, and here every policy does. So the statement for `*`
//! leaves out the repositories of all the others.

mod trust_policy;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Context as _;
use countersign_policy::{Document, read_manifests};
use serde_json::{Map, Value, json};

use crate::cli::{Refusal, files};
use trust_policy::{Action, Level, Statement};

/// Notation reads the first of these that is there.
const FILES: [&str; 2] = ["trustpolicy.oci.json", "trustpolicy.json"];
const STORE_FIELDS: [(&str, &str); 3] =
    [("ca", "trustStore"), ("signingAuthority", "signingAuthorityStore"), ("tsa", "timestampStore")];
const NAME_LENGTH: usize = 40;

struct Import<'a> {
    folder: &'a Path,
    /// These are the scopes of all statements, without `*`.
    repositories: Vec<&'a String>,
    names: BTreeSet<String>,
    documents: Vec<Value>,
    notes: Vec<String>,
}

/// Returns the documents, and notes on how they differ from the trust policy.
pub(super) fn import(folder: &Path) -> anyhow::Result<(Vec<Value>, Vec<String>)> {
    let path = FILES.map(|name| folder.join(name)).into_iter().find(|path| path.is_file());
    let path = path.with_context(|| {
        format!(
            "{} has no trustpolicy.json; give Notation's folder, such as ~/.config/notation",
            folder.display()
        )
    })?;
    let refuse = |fault: String| Refusal(format!("{}: {fault}", path.display()));
    let statements = trust_policy::read(read_json(&path)?).map_err(refuse)?;

    let repositories =
        statements.iter().filter(|one| !one.is_global()).flat_map(|one| &one.registry_scopes).collect();
    let mut import =
        Import { folder, repositories, names: BTreeSet::new(), documents: Vec::new(), notes: Vec::new() };
    for (number, statement) in statements.iter().enumerate() {
        import
            .add_statement(statement)
            .map_err(|fault| refuse(format!("trustPolicies[{number}].{fault}")))?;
    }
    if !statements.iter().any(Statement::is_global) {
        import.refuse_the_rest();
    }
    Ok((import.documents, import.notes))
}

fn read_json(path: &Path) -> anyhow::Result<Value> {
    let file = files::read(&[path.to_owned()])?.pop().context("there is no file")?;
    let manifests = read_manifests(&file.name, &file.content).map_err(|problems| {
        files::show(&problems);
        Refusal("nothing was imported".to_owned())
    })?;
    match <[_; 1]>::try_from(manifests) {
        Ok([manifest]) => Ok(manifest.object),
        Err(_) => Err(Refusal(format!("{}: it must have one trust policy", file.name)).into()),
    }
}

impl Import<'_> {
    /// An error names the field.
    fn add_statement(&mut self, statement: &Statement) -> Result<(), String> {
        let scopes = if statement.is_global() { None } else { Some(statement.registry_scopes.as_slice()) };
        let verification = &statement.signature_verification;
        if verification.level == Level::Skip {
            self.add_policy(&statement.name, "enforce", scopes, json!({"static": {"action": "pass"}}));
            return Ok(());
        }
        let actions = verification.actions();
        let notation = self.authority(statement)?;
        let authority = |revocation: Action| {
            let mut notation = notation.clone();
            if revocation == Action::Skip {
                notation.insert("revocation".to_owned(), json!("skip"));
            }
            json!({"name": "notation", "notation": notation})
        };
        let said = format!("The statement {:?} only logs", statement.name);

        if actions.authenticity == Action::Log {
            let name = self.add_policy(&statement.name, "warn", scopes, authority(actions.revocation));
            self.notes.push(format!(
                "{said} authenticity, as the level audit does. So {name} warns of every failure, also of an image with no signature, which Notation refuses."
            ));
            return self.check_last();
        }
        let enforced = if actions.revocation == Action::Enforce { Action::Enforce } else { Action::Skip };
        let name = self.add_policy(&statement.name, "enforce", scopes, authority(enforced));
        if actions.revocation == Action::Log {
            let warner = self.add_policy(
                &format!("{}-revocation", statement.name),
                "warn",
                scopes,
                authority(Action::Enforce),
            );
            self.notes.push(format!("{said} revocation, as the level permissive does. So {name} skips it, and {warner} warns of it."));
        }
        for (check, action) in
            [("expiry", actions.expiry), ("authenticTimestamp", actions.authentic_timestamp)]
        {
            if action == Action::Log {
                self.notes.push(format!("{said} {check}, as the level permissive does. That cannot be kept: {name} enforces it. See whom that denies with `apply --dry-run`."));
            }
        }
        self.check_last()
    }

    fn authority(&self, statement: &Statement) -> Result<Map<String, Value>, String> {
        let mut stores = BTreeMap::<&str, String>::new();
        for store in BTreeSet::from_iter(&statement.trust_stores) {
            let (field, pem) =
                self.read_store(store).map_err(|error| format!("trustStores: {store:?}: {error:#}"))?;
            stores.entry(field).or_default().push_str(&pem);
        }
        let mut notation =
            Map::from_iter(stores.into_iter().map(|(field, pem)| (field.to_owned(), json!({"data": pem}))));
        notation.insert("identities".to_owned(), json!(statement.trusted_identities));
        // With no store of timestamp authorities, Notation reads no timestamp either.
        if let Some(when) = statement
            .signature_verification
            .verify_timestamp
            .as_ref()
            .filter(|_| notation.contains_key("timestampStore"))
        {
            notation.insert("verifyTimestamp".to_owned(), json!(when));
        }
        Ok(notation)
    }

    /// Returns the field that takes a store of this type, and its certificates.
    fn read_store(&self, store: &str) -> anyhow::Result<(&'static str, String)> {
        const FORM: &str = "write a store as ca:NAME, signingAuthority:NAME or tsa:NAME";
        let (kind, name) = store.split_once(':').context(FORM)?;
        let (_, field) = STORE_FIELDS.into_iter().find(|(known, _)| *known == kind).context(FORM)?;
        let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
            && name.contains(|c| c != '.');
        anyhow::ensure!(is_name, FORM);

        let folder = self.folder.join("truststore/x509").join(kind).join(name);
        let entries = folder.read_dir().with_context(|| format!("cannot read {}", folder.display()))?;
        let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<anyhow::Result<Vec<_>>>()?;
        paths.retain(|path| !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")));
        anyhow::ensure!(!paths.is_empty(), "{} has no certificate", folder.display());
        paths.sort();
        Ok((field, paths.iter().map(|path| files::read_certificates(path)).collect::<anyhow::Result<_>>()?))
    }

    /// Holds the last policy against our own schema, and says what is wrong in the trust policy's words.
    fn check_last(&self) -> Result<(), String> {
        let problems = self
            .documents
            .last()
            .and_then(|document| Document::from_body(document).err())
            .unwrap_or_default();
        let Some(problem) = problems.first() else { return Ok(()) };
        let field = problem
            .field
            .split_once(".identities")
            .map_or("trustStores".to_owned(), |(_, index)| format!("trustedIdentities{index}"));
        Err(format!("{field}: {}", problem.message))
    }

    fn refuse_the_rest(&mut self) {
        let refusal = json!({"static": {"action": "fail", "message": "No statement of the Notation trust policy covers it"}});
        let name = self.add_policy("no-statement", "enforce", None, refusal);
        self.notes.push(format!("Notation refuses an image that no statement covers, and so does {name}. Remove it to leave those to other policies."));
    }

    /// With no `scopes`, it covers what no statement names. Returns its name.
    fn add_policy(&mut self, name: &str, mode: &str, scopes: Option<&[String]>, authority: Value) -> String {
        let readable = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
        let stem = format!("notation-{}", String::from_iter(name.chars().take(NAME_LENGTH).map(readable)));
        let stem = stem.trim_end_matches('-');
        let mut candidates =
            std::iter::once(stem.to_owned()).chain((2..).map(|number: u32| format!("{stem}-{number}")));
        let name = candidates.find(|name| self.names.insert(name.clone())).unwrap_or_default();

        let globs = scopes.map_or_else(|| vec!["**".to_owned()], <[String]>::to_vec);
        let mut spec =
            vec![("mode", json!(mode)), ("images", globs.iter().map(|glob| json!({"glob": glob})).collect())];
        if scopes.is_none() && !self.repositories.is_empty() {
            spec.push(("excludeImages", json!(self.repositories)));
        }
        spec.push(("authorities", Value::Array(vec![authority])));
        let spec = Value::from_iter(spec);
        self.documents.push(json!({"apiVersion": "policy.sigstore.dev/v1beta1", "kind": "ClusterImagePolicy", "metadata": {"name": name}, "spec": spec}));
        name
    }
}
