//! The keys and trust roots that the fleet's documents know, and a policy that tries them all on an image.
//!
//! That policy is never in force, so what it finds makes nothing pass.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::check::{Anchors, Signer};
use crate::documents::{Document, ImagePolicy, Kind, Trust};
use crate::fingerprint::Fingerprint;
use crate::read::Problem;
use crate::set::PolicySet;
use crate::trust::{Material, PublicKey, Source, Supply};

/// Enough of a key's id to tell it from the others of one authority.
const SHORT_ID: usize = 8;

pub struct Discovery {
    /// These have the one policy, with the fleet's settings and its ways to reach registries.
    pub policies: PolicySet,
    /// Those of applied policies come first.
    pub anchors: Vec<KnownAnchor>,
}

/// A key, or a trust root with the logs and timestamps that go with it.
pub struct KnownAnchor {
    pub name: String,
    /// This is an authority that trusts it, with no name and no identities.
    pub authority: Value,
    supplies: Anchors<Supply>,
}

impl Discovery {
    pub const POLICY: &str = "discover";

    /// `applied` was made from `documents`.
    pub fn new(documents: &[&Document], applied: &PolicySet) -> Result<Self, Vec<Problem>> {
        let mut anchors = Vec::new();
        for document in documents.iter().filter(|document| document.id().kind == Kind::ClusterImagePolicy) {
            if let Some(policy) = applied.policy(&document.id().name) {
                anchors.extend(anchors_of(policy, document.body()));
            }
        }
        name_keys_apart(&mut anchors);

        let roots = root_authorities(documents);
        let body = lookup_policy(&roots, &anchors);
        let lookup = Document::from_body(&body)?;
        let is_needed = |document: &&Document| {
            use Kind::{ClusterSettings, ConfigMap, Registry, Secret, TrustRoot};
            matches!(document.id().kind, TrustRoot | ClusterSettings | Registry | Secret | ConfigMap)
        };
        let policies = PolicySet::new(documents.iter().copied().filter(is_needed).chain([&lookup]))?;
        if let Some(policy) = policies.policy(Self::POLICY) {
            anchors.extend(anchors_of(policy, &body).into_iter().take(roots.len()));
        }
        Ok(Self { policies, anchors })
    }
}

impl KnownAnchor {
    /// Stands for how the documents give it, which stays the same when what is fetched for it changes.
    pub fn terms(&self) -> String {
        Fingerprint::of(&self.supplies.each().map(|supply| supply.map(Supply::fingerprint))).to_string()
    }

    pub fn is_key(&self) -> bool {
        self.supplies.keys.is_some()
    }

    pub fn is_notation(&self) -> bool {
        self.authority.get("notation").is_some()
    }

    /// Lists what must be fetched for [`Self::names`].
    pub fn sources(&self) -> impl Iterator<Item = (&Arc<Source>, Fingerprint)> {
        self.supplies.each().into_iter().flatten().filter_map(|supply| match supply {
            Supply::Given(_) => None,
            Supply::Fetched(source, fingerprint) => Some((source, *fingerprint)),
        })
    }

    /// Returns each id by which a verified signature refers to it, with a name. None until its material is fetched.
    pub fn names(&self, fetched: &HashMap<Fingerprint, Arc<Material>>) -> Option<Vec<(String, String)>> {
        let material = |supply: &Supply| match supply {
            Supply::Given(material) => Ok(Arc::clone(material)),
            Supply::Fetched(_, source) => fetched.get(source).cloned().ok_or(()),
        };
        let anchors = self.supplies.try_map(material).ok()?;
        let Some(pem) = &anchors.keys else { return Some(vec![(anchors.root_id(), self.name.clone())]) };
        let keys = PublicKey::from_pem(pem.text()).ok()?;
        let name = |key: &PublicKey| match keys.len() {
            1 => self.name.clone(),
            _ => format!("{} ({:.SHORT_ID$})", self.name, key.id()),
        };
        Some(keys.iter().map(|key| (format!("key:{}", key.id()), name(key))).collect())
    }
}

/// Each is named `POLICY/AUTHORITY`. A key is the same whatever logs its authority asks for.
fn anchors_of(policy: &ImagePolicy, body: &Value) -> Vec<KnownAnchor> {
    let written = body.pointer("/spec/authorities").and_then(Value::as_array).into_iter().flatten();
    let mut anchors = Vec::new();
    for (authority, written) in policy.authorities.iter().zip(written) {
        let Trust::Signed(signed) = &authority.trust else { continue };
        let (fields, supplies): (&[&str], _) = match &signed.criteria.signer {
            Signer::Key { .. } => (&["key"], Anchors { keys: signed.anchors.keys.clone(), ..Anchors::NONE }),
            Signer::Keyless { .. } => (&["keyless", "ctlog", "rfc3161timestamp"], signed.anchors.clone()),
            Signer::Notation(_) => (&["notation"], signed.anchors.clone()),
        };
        let mut bare: Value =
            fields.iter().filter_map(|field| Some((*field, written.get(field)?.clone()))).collect();
        if let Some(keyless) = bare.get_mut("keyless").and_then(Value::as_object_mut) {
            keyless.remove("identities");
        }
        // AWS Signer's root is every customer's, and `*` takes none of its signatures.
        if let Some(identities) =
            bare.pointer_mut("/notation/identities").filter(|listed| !listed.to_string().contains("\"arn:"))
        {
            *identities = json!(["*"]);
        }
        anchors.push(KnownAnchor {
            name: format!("{}/{}", policy.name, authority.name),
            authority: bare,
            supplies,
        });
    }
    anchors
}

/// A key goes by its authority's name alone where that was chosen, and is no other key's.
fn name_keys_apart(anchors: &mut [KnownAnchor]) {
    let short = |anchor: &KnownAnchor| anchor.name.split_once('/').map(|(_, name)| name.to_owned());
    let keys: Vec<_> =
        anchors.iter().filter(|anchor| anchor.is_key()).map(|key| (short(key), key.terms())).collect();
    for anchor in anchors.iter_mut().filter(|anchor| anchor.is_key()) {
        let Some(name) = short(anchor) else { continue };
        let terms = anchor.terms();
        let is_shared =
            keys.iter().any(|(other, other_terms)| other.as_ref() == Some(&name) && *other_terms != terms);
        if !is_shared && !name.starts_with("authority-") && name != "unknown" {
            anchor.name = name;
        }
    }
}

/// Makes an authority for the public Sigstore instance, and one for each TrustRoot.
fn root_authorities(documents: &[&Document]) -> Vec<Value> {
    let mut authorities = vec![json!({"keyless": {"url": "https://fulcio.sigstore.dev"}})];
    for root in documents.iter().filter(|document| document.id().kind == Kind::TrustRoot) {
        let name = &root.id().name;
        let has_no_ct_log = root
            .body()
            .pointer("/spec/sigstoreKeys")
            .is_some_and(|keys| keys.get("ctLogs").and_then(Value::as_array).is_none_or(Vec::is_empty));
        authorities.push(match has_no_ct_log {
            true => json!({"keyless": {"trustRootRef": name, "insecureIgnoreSCT": true}}),
            false => json!({"keyless": {"trustRootRef": name}}),
        });
    }
    authorities
}

/// The roots' authorities come first. Keys share one where they can, since each authority costs a verification.
fn lookup_policy(roots: &[Value], anchors: &[KnownAnchor]) -> Value {
    let mut authorities = roots.to_vec();
    let mut keys = String::new();
    for anchor in anchors {
        match &anchor.supplies.keys {
            Some(Supply::Given(pem)) if anchor.authority.pointer("/key/hashAlgorithm").is_none() => {
                if !keys.contains(pem.text()) {
                    keys += pem.text();
                }
            }
            _ if authorities.contains(&anchor.authority) => {}
            _ => authorities.push(anchor.authority.clone()),
        }
    }
    if !keys.is_empty() {
        authorities.push(json!({"key": {"data": keys}}));
    }
    // A search for one type of attestation lists the types of all the others.
    authorities.push(json!({"keyless": {}, "attestations": [{"name": "any", "predicateType": "custom"}]}));
    json!({
        "apiVersion": "policy.sigstore.dev/v1beta1", "kind": "ClusterImagePolicy", "metadata": {"name": Discovery::POLICY},
        "spec": {"mode": "warn", "images": [{"glob": "**"}], "authorities": authorities},
    })
}
