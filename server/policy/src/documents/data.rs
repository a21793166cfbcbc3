//! `Secret` and `ConfigMap`. No message quotes their values.

use std::collections::BTreeMap;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_workload::Logins;
use serde_json::{Map, Value};

use super::Kind;
use crate::read::{Cursor, Fields};

/// What `get` shows in place of a Secret's values.
pub(super) const HIDDEN: &str = "(hidden)";

#[derive(Clone, Default)]
pub(crate) struct Data(BTreeMap<String, Vec<u8>>);

/// A value from a Secret, which `Debug` does not show.
#[derive(Clone, PartialEq, Eq)]
pub struct Hidden<T>(pub T);

impl<T> fmt::Debug for Hidden<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(HIDDEN)
    }
}

impl Data {
    /// Also gives the fields to store. A Secret's `stringData` is folded into `data`, as Kubernetes does.
    pub(super) fn read(kind: Kind, top: &Fields<'_>) -> (Self, Map<String, Value>) {
        let (encoded, plain) =
            if kind == Kind::Secret { ("data", "stringData") } else { ("binaryData", "data") };
        let entries = |field| top.get(field).and_then(|at| at.mapping());
        let mut data = Self::default();
        if let Some(entries) = entries(encoded) {
            data.0.extend(entries.iter().filter_map(|(key, at)| Some((key.to_owned(), read_base64(&at)?))));
        }
        if let Some(entries) = entries(plain) {
            data.0.extend(entries.iter().filter_map(|(key, at)| Some((key.to_owned(), at.text()?.into()))));
        }
        let kept = |field: &str| Some((field.to_owned(), top.get(field)?.to_json()));
        let body = if kind == Kind::Secret {
            let values =
                data.0.iter().map(|(key, value)| (key.clone(), BASE64_STANDARD.encode(value))).collect();
            kept("type").into_iter().chain([("data".to_owned(), values)]).collect()
        } else {
            [encoded, plain].into_iter().filter_map(kept).collect()
        };
        (data, body)
    }

    pub(super) fn text(&self, key: &str) -> Result<&str, String> {
        let keys = || self.0.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        let value = self.0.get(key).ok_or_else(|| format!("it has no entry {key:?}, only: {}", keys()))?;
        std::str::from_utf8(value).map_err(|_| format!("its entry {key:?} is not text"))
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// The only entry, or else the one named `usual`.
    pub(super) fn sole_text(&self, usual: &str) -> Result<&str, String> {
        self.text(self.0.keys().next().filter(|_| self.0.len() == 1).map_or(usual, String::as_str))
    }

    pub(super) fn logins(&self) -> Result<Logins, String> {
        Logins::from_secret(|key| self.0.get(key).map(Vec::as_slice))
    }
}

impl fmt::Debug for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}

pub(super) fn read_base64(at: &Cursor<'_>) -> Option<Vec<u8>> {
    let text: String = at.text()?.split_whitespace().collect();
    if text == HIDDEN {
        return at.refuse("`countersign get` hides this value; apply the Secret from its own file");
    }
    BASE64_STANDARD.decode(text).ok().or_else(|| at.refuse("this is not base64; encode it with `base64 -w0`"))
}
