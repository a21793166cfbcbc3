//! One entry of a policy's `authorities`.

use std::sync::Arc;

use crate::check::{Check, SignatureFormat};
use crate::key::{HashAlgorithm, PublicKey};
use crate::read::Cursor;

const UNSUPPORTED: [&str; 5] = ["keyless", "attestations", "source", "ctlog", "rfc3161timestamp"];

#[derive(Debug)]
pub(crate) struct Authority {
    pub name: String,
    pub trust: Trust,
}

#[derive(Debug)]
pub(crate) enum Trust {
    Pass,
    Fail { message: Option<String> },
    Signed(Arc<Check>),
}

impl Authority {
    pub(super) fn read(at: &Cursor<'_>, position: usize) -> Option<Self> {
        let fields =
            at.fields(&[&["name", "key", "static", "signatureFormat"], &UNSUPPORTED[..]].concat())?;
        fields.refuse_unsupported(&UNSUPPORTED);
        let name = fields.get("name").and_then(|at| at.text()).filter(|name| !name.is_empty());
        let formats = [("legacy", SignatureFormat::Legacy), ("bundle", SignatureFormat::Bundle)];
        let format = fields.get("signatureFormat").and_then(|at| at.choice(&formats));
        let trust = match fields.exactly_one(&["key", "keyless", "static"])? {
            ("key", at) => read_key(&at, format)?,
            ("static", at) => read_static(&at)?,
            _ => return None,
        };
        Some(Self { name: name.map_or_else(|| format!("authority-{position}"), str::to_owned), trust })
    }
}

fn read_static(at: &Cursor<'_>) -> Option<Trust> {
    let fields = at.fields(&["action", "message"])?;
    let message = fields.get("message").and_then(|at| at.text()).map(str::to_owned);
    let passes = fields.require("action")?.choice(&[("pass", true), ("fail", false)])?;
    Some(if passes { Trust::Pass } else { Trust::Fail { message } })
}

fn read_key(at: &Cursor<'_>, format: Option<SignatureFormat>) -> Option<Trust> {
    let fields = at.fields(&["data", "hashAlgorithm", "kms", "secretRef"])?;
    fields.refuse_unsupported(&["kms", "secretRef"]);
    let hash = fields.get("hashAlgorithm").and_then(|at| at.choice(&HashAlgorithm::NAMES));
    let ("data", data) = fields.exactly_one(&["data", "kms", "secretRef"])? else { return None };
    let keys = PublicKey::from_pem(data.text()?).map_err(|error| data.error(error)).ok()?;
    Some(Trust::Signed(Arc::new(Check::new(keys, hash, format))))
}
