//! `TrustRoot`, in policy-controller's three forms.

use std::sync::Arc;

use serde_json::Value;

use super::data::read_base64;
use super::library::{Library, Wanted};
use crate::read::{Cursor, Fields};
use crate::trust::{Certificates, Material, PublicKey, RootParts, Source, Supply, TufOrigin, TufRepository};

pub(super) fn read(name: &str, top: &Fields<'_>, library: &Library<'_>) -> Option<Supply> {
    let forms = ["remote", "repository", "sigstoreKeys"];
    let (form, at) = top.require("spec")?.fields(&forms)?.exactly_one(&forms)?;
    if form == "sigstoreKeys" {
        let root = Arc::new(Material::from(read_keys(&at)?.to_json()));
        library.prerequisite(&at, Wanted::Root(Arc::clone(&root)));
        return Some(Supply::Given(root));
    }
    let origin_field = if form == "remote" { "mirror" } else { "mirrorFS" };
    let fields = at.fields(&[origin_field, "root", "targets", "trustedRootTarget"])?;
    let origin = fields.require(origin_field).and_then(|at| match form {
        "remote" => Some(TufOrigin::Mirror(at.url()?.into())),
        _ => Some(TufOrigin::Archive(read_base64(&at)?)),
    });
    let root = fields.require("root").and_then(|at| read_tuf_root(&at));
    let text = |field| fields.get(field).and_then(|at| at.text()).map(str::to_owned);
    let (targets, target) =
        (text("targets").unwrap_or_else(|| "targets".to_owned()), text("trustedRootTarget"));
    let repository = TufRepository { name: name.to_owned(), origin: origin?, root: root?, targets, target };
    Some(library.fetched(&at, Source::Tuf(repository)))
}

fn read_tuf_root(at: &Cursor<'_>) -> Option<String> {
    let is_root = |text: &String| {
        serde_json::from_str::<Value>(text).is_ok_and(|root| root.pointer("/signed/keys").is_some())
    };
    let root = String::from_utf8(read_base64(at)?).ok().filter(is_root);
    root.or_else(|| at.refuse("this is not a TUF root; give the repository's root.json in base64"))
}

fn read_keys(at: &Cursor<'_>) -> Option<RootParts> {
    let names = ["certificateAuthorities", "timestampAuthorities", "ctLogs", "tLogs"];
    let fields = at.fields(&names)?;
    let authorities = |field| fields.get(field).map_or(Some(Vec::new()), |at| at.list(read_authority));
    let logs = |field| fields.get(field).map_or(Some(Vec::new()), |at| at.list(read_log));
    let (certificates, timestamps) =
        (authorities("certificateAuthorities"), authorities("timestampAuthorities"));
    let (certificate_logs, logs) = (logs("ctLogs"), logs("tLogs"));
    let parts = RootParts {
        certificate_authorities: certificates?,
        timestamp_authorities: timestamps?,
        certificate_logs: certificate_logs?,
        logs: logs?,
    };
    if parts.certificate_authorities.is_empty()
        && parts.timestamp_authorities.is_empty()
        && parts.logs.is_empty()
    {
        return at.refuse("this trusts nothing; add certificateAuthorities, timestampAuthorities or tLogs");
    }
    Some(parts)
}

/// `subject` and `uri` only describe the authority.
fn read_authority(at: Cursor<'_>) -> Option<Certificates> {
    let fields = at.fields(&["subject", "uri", "certChain"])?;
    fields.get("subject").and_then(|at| at.fields(&["organization", "commonName"]));
    let at = fields.require("certChain")?;
    at.accept(Certificates::from_pem(&read_pem(&at)?))
}

fn read_log(at: Cursor<'_>) -> Option<(String, PublicKey)> {
    let fields = at.fields(&["baseURL", "hashAlgorithm", "publicKey"])?;
    fields
        .get("hashAlgorithm")
        .and_then(|at| at.choice(&[("sha-256", ()), ("sha256", ()), ("SHA2_256", ())]));
    let url = fields.get("baseURL").and_then(|at| at.text()).unwrap_or_default();
    let at = fields.require("publicKey")?;
    match <[_; 1]>::try_from(at.accept(PublicKey::from_pem(&read_pem(&at)?))?) {
        Ok([key]) => Some((url.to_owned(), key)),
        Err(_) => at.refuse("a log has one key; list the others as logs of their own"),
    }
}

/// The schema asks for PEM in base64. Plain PEM can mean nothing else, so it will do.
fn read_pem(at: &Cursor<'_>) -> Option<String> {
    match at.text()? {
        text if text.contains("-----BEGIN") => Some(text.to_owned()),
        _ => Some(String::from_utf8_lossy(&read_base64(at)?).into_owned()),
    }
}
