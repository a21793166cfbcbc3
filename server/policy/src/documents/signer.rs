//! An authority's `key` or `keyless`, and the logs and timestamps that it asks for.

use regex::Regex;

use super::Kind;
use super::library::Library;
use crate::check::{Anchors, Identity, Matcher, Pattern, Signer};
use crate::read::{Cursor, Fields};
use crate::trust::{Certificates, HashAlgorithm, PublicKey, RootParts, Source, Supply};
use countersign_decision::Mode;

const KEY_FORMS: [&str; 3] = ["data", "kms", "secretRef"];
const PUBLIC_DOMAIN: &str = ".sigstore.dev";

pub(super) type Trusted = (Signer, Anchors<Supply>);

pub(super) fn read_key(at: &Cursor<'_>, library: &Library<'_>) -> Option<Trusted> {
    let fields = at.fields(&["data", "kms", "secretRef", "hashAlgorithm"])?;
    let hash = fields.get("hashAlgorithm").and_then(|at| at.choice(&HashAlgorithm::NAMES));
    let keys = match fields.exactly_one(&KEY_FORMS)? {
        ("kms", at) => library.fetched(&at, Source::Kms(at.parse()?)),
        // Written again, so that the way it is indented or wrapped verifies nothing again.
        (form, at) => read_pem(form, &at, "cosign.pub", library, |pem| {
            Ok(PublicKey::from_pem(pem)?.iter().map(PublicKey::to_pem).collect())
        })?,
    };
    Some((Signer::Key { hash }, Anchors { keys: Some(keys), ..Anchors::NONE }))
}

pub(super) fn read_keyless(
    at: &Cursor<'_>,
    authority: &Fields<'_>,
    mode: Mode,
    library: &Library<'_>,
) -> Option<Trusted> {
    let fields = at.fields(&["url", "ca-cert", "identities", "insecureIgnoreSCT", "trustRootRef"])?;
    let identities = read_identities(&fields, mode);
    if fields.get("url").is_some() && fields.get("ca-cert").is_some() {
        fields.exactly_one(&["ca-cert", "url"]);
    }
    let ignores_sct = fields.get("insecureIgnoreSCT").and_then(|at| at.boolean()).unwrap_or(false);
    let own_ca = fields.get("ca-cert").map(|at| read_ca(&at, library));
    // With a CA of its own and no SCT, it has no use for the public root.
    let root = (own_ca.is_none() || !ignores_sct || fields.get("trustRootRef").is_some())
        .then(|| read_root(&fields, library));
    let root = root.map_or(Some(None), |root| root.map(Some))?;
    let is_public = own_ca.is_none() && fields.get("trustRootRef").is_none();
    let needs_public_log =
        is_public && authority.get("ctlog").is_none() && authority.get("rfc3161timestamp").is_none();
    let anchors = Anchors {
        certificate_authorities: own_ca.unwrap_or_else(|| root.clone()),
        certificate_logs: root.clone().filter(|_| !ignores_sct),
        logs: root.filter(|_| needs_public_log),
        ..Anchors::NONE
    };
    Some((Signer::Keyless { identities: identities? }, anchors))
}

pub(super) fn read_log(at: &Cursor<'_>, library: &Library<'_>) -> Option<Supply> {
    read_root(&at.fields(&["url", "trustRootRef"])?, library)
}

pub(super) fn read_timestamps(at: &Cursor<'_>, library: &Library<'_>) -> Option<Supply> {
    library.trust_root(&at.fields(&["trustRootRef"])?.require("trustRootRef")?)
}

/// As in policy-controller, `url` does not choose what is trusted.
fn read_root(fields: &Fields<'_>, library: &Library<'_>) -> Option<Supply> {
    let url = fields.get("url").and_then(|at| Some((at.url()?, at)));
    if let Some(at) = fields.get("trustRootRef") {
        return library.trust_root(&at);
    }
    if let Some((_, at)) =
        url.filter(|(url, _)| !url.host_str().is_some_and(|host| host.ends_with(PUBLIC_DOMAIN)))
    {
        at.warn("the default trust root is used, whatever this URL says; for a private Sigstore, add trustRootRef");
    }
    Some(library.fetched(&fields.at, Source::PublicRoot))
}

fn read_ca(at: &Cursor<'_>, library: &Library<'_>) -> Option<Supply> {
    match at.fields(&KEY_FORMS)?.exactly_one(&KEY_FORMS)? {
        ("kms", at) => {
            at.parse::<crate::trust::KmsKey>()?;
            // The schema allows it, so it is valid; but it can never be met.
            let message =
                "a KMS holds a key and no certificate, so this cannot be applied; use data or secretRef";
            if library.is_linked() {
                at.error(message)
            } else {
                at.warn(message)
            }
            Some(Supply::given(String::new()))
        }
        (form, at) => read_pem(form, &at, "ca.crt", library, |pem| {
            Ok(RootParts {
                certificate_authorities: vec![Certificates::from_pem(pem)?],
                ..RootParts::default()
            }
            .to_json())
        }),
    }
}

/// Reads `data` or `secretRef`.
fn read_pem(
    form: &str,
    at: &Cursor<'_>,
    usual_entry: &str,
    library: &Library<'_>,
    convert: fn(&str) -> Result<String, &'static str>,
) -> Option<Supply> {
    let text = match form {
        "data" => at.accept(convert(at.text()?))?,
        _ => library.data(Kind::Secret, &at.fields(&["name", "namespace"])?, |data| {
            Ok(convert(data.sole_text(usual_entry)?)?)
        })?,
    };
    Some(Supply::given(text))
}

fn read_identities(keyless: &Fields<'_>, mode: Mode) -> Option<Vec<Identity>> {
    let identities = keyless.get("identities").map_or(Some(Vec::new()), |at| at.list(read_identity))?;
    if identities.is_empty() {
        let at = keyless.absent("identities");
        match mode {
            Mode::Warn => {
                at.warn("with no identities, anyone's signature passes; add some before you enforce")
            }
            Mode::Enforce => {
                at.error("with no identities, anyone's signature would pass; add some, or set mode: warn")
            }
        }
    }
    Some(identities)
}

fn read_identity(at: Cursor<'_>) -> Option<Identity> {
    let fields = at.fields(&["issuer", "issuerRegExp", "subject", "subjectRegExp"])?;
    let [issuer, subject] = [["issuer", "issuerRegExp"], ["subject", "subjectRegExp"]].map(|names| {
        let (name, at) = fields.exactly_one(&names)?;
        if name.ends_with("RegExp") { read_pattern(&at) } else { Some(Matcher::Exact(at.text()?.to_owned())) }
    });
    Some(Identity { subject: subject?, issuer: issuer? })
}

fn read_pattern(at: &Cursor<'_>) -> Option<Matcher> {
    let text = at.text()?;
    // A stored policy may have what only the `regex` crate reads, and must go on working.
    let translation = countersign_re2::translate(text);
    let source = translation.as_ref().map_or(text, |translation| &translation.pattern);
    let regex = Regex::new(source).or_else(|_| Regex::new(text)).map_err(|error| {
        let error = error.to_string();
        format!(
            "not a regular expression: {}",
            error.lines().last().unwrap_or_default().trim_start_matches("error: ")
        )
    });
    let regex = at.accept(regex)?;
    if let Err(cause) = translation {
        at.warn(format!("Go, and so policy-controller, would refuse this pattern: {cause}"));
    }
    if !["^", ".*", ".+", r"\A"].iter().any(|opening| text.starts_with(opening)) {
        at.warn("this also matches in the middle of another name; begin it with ^");
    }
    Some(Matcher::Pattern(Pattern { written: text.to_owned(), regex }))
}
