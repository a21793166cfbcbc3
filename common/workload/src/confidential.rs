//! The literal `env` values of a Pod spec, and a Secret's values: they must reach no message and no viewer.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value;

const HIDDEN: &str = "(hidden)";
/// Shorter text, such as `1` or `yes`, turns up in any message by chance.
const SHORTEST_VALUE: usize = 4;
/// A part of a value is hidden too, from this many bytes on. A rule may split a value or escape some of it.
const SHORTEST_PART: usize = 12;
/// A message is cut well before this, and a longer one would take long to search.
const LONGEST_MESSAGE: usize = 64 << 10;

/// The values that a rule was given, and may quote.
#[derive(Default)]
pub struct Confidential {
    values: BTreeSet<String>,
    /// Viewers see the names of the object and its containers, and its images, so these are no secret.
    public: BTreeSet<String>,
}

impl Confidential {
    pub fn of<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut found = Self::default();
        for object in objects {
            found.add_public(object.get("metadata").unwrap_or(&Value::Null), ["name", "namespace"]);
            found.add_env_values(object);
            found.add_secret_values(object);
        }
        found
    }

    /// Replaces each value in a message. What stands in `rule`, the rule's own text, is no secret.
    pub fn hide(&self, message: &str, rule: &str) -> String {
        let message = message.get(..message.floor_char_boundary(LONGEST_MESSAGE)).unwrap_or_default();
        let mut is_secret = vec![false; message.len()];
        for place in self.whole_values_in(message, rule).into_iter().chain(self.parts_in(message, rule)) {
            is_secret.get_mut(place).unwrap_or_default().fill(true);
        }
        let mut shown = String::new();
        let mut is_hiding = false;
        for (at, character) in message.char_indices() {
            let was_hiding = std::mem::replace(&mut is_hiding, is_secret.get(at) == Some(&true));
            match (is_hiding, was_hiding) {
                (false, _) => shown.push(character),
                (true, false) => shown.push_str(HIDDEN),
                (true, true) => {}
            }
        }
        shown
    }

    fn whole_values_in(&self, message: &str, rule: &str) -> Vec<Range<usize>> {
        let mut places = Vec::new();
        let is_secret = |value: &&String| value.len() >= SHORTEST_VALUE && !rule.contains(*value);
        for value in self.values.difference(&self.public).filter(is_secret) {
            let quoted = Value::from(value.as_str()).to_string();
            let escaped = quoted.get(1..quoted.len() - 1).unwrap_or(value);
            for spelling in [value, escaped] {
                places.extend(message.match_indices(spelling).map(|(at, _)| at..at + spelling.len()));
            }
        }
        places
    }

    fn parts_in(&self, message: &str, rule: &str) -> Vec<Range<usize>> {
        let in_message: HashSet<&[u8]> = parts(message).collect();
        let of_values = self.values.iter().flat_map(|value| parts(value));
        let mut secret: HashSet<&[u8]> = of_values.filter(|part| in_message.contains(part)).collect();
        for part in self.public.iter().map(String::as_str).chain([rule]).flat_map(parts) {
            secret.remove(part);
        }
        let found = parts(message).enumerate().filter(|(_, part)| secret.contains(part));
        found.map(|(at, _)| at..at + SHORTEST_PART).collect()
    }

    fn add_public(&mut self, object: &Value, fields: [&str; 2]) {
        let texts = fields.iter().filter_map(|field| object.get(field)?.as_str());
        self.public.extend(texts.map(str::to_owned));
    }

    fn add_env_values(&mut self, value: &Value) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.add_env_values(item)),
            Value::Object(fields) => {
                let variables = fields.get("env").and_then(Value::as_array).into_iter().flatten();
                for literal in variables.filter_map(|variable| variable.get("value")?.as_str()) {
                    self.values.insert(literal.trim().to_owned());
                }
                if fields.contains_key("image") {
                    self.add_public(value, ["name", "image"]);
                }
                fields.values().for_each(|field| self.add_env_values(field));
            }
            Value::String(text) => copy_in(text).iter().for_each(|copy| self.add_env_values(copy)),
            _ => {}
        }
    }

    fn add_secret_values(&mut self, object: &Value) {
        if object.get("kind").is_none_or(|kind| kind != "Secret") {
            return;
        }
        let data = object.get("data").and_then(Value::as_object).into_iter().flatten();
        for encoded in data.filter_map(|(_, value)| value.as_str()) {
            let decoded = BASE64_STANDARD.decode(encoded).unwrap_or_default();
            self.values.insert(String::from_utf8_lossy(&decoded).trim().to_owned());
            self.values.insert(encoded.to_owned());
        }
    }
}

fn parts(text: &str) -> impl Iterator<Item = &[u8]> {
    text.as_bytes().windows(SHORTEST_PART)
}

/// Empties every literal `env` value, also in an annotation that holds a copy of the object.
/// Returns whether there was one.
pub fn blank_env_values(value: &mut Value) -> bool {
    let mut found = false;
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| found |= blank_env_values(item)),
        Value::Object(fields) => {
            let variables = fields.get_mut("env").and_then(Value::as_array_mut).into_iter().flatten();
            for literal in variables.filter_map(|variable| variable.get_mut("value")) {
                found |= *literal != "";
                *literal = "".into();
            }
            fields.values_mut().for_each(|field| found |= blank_env_values(field));
        }
        Value::String(text) => {
            if let Some(mut copy) = copy_in(text)
                && blank_env_values(&mut copy)
            {
                *text = copy.to_string();
                found = true;
            }
        }
        _ => {}
    }
    found
}

/// Deployment tools keep the object as JSON in an annotation, each under a name of its own.
fn copy_in(text: &str) -> Option<Value> {
    if !text.contains("\"env\"") {
        return None;
    }
    serde_json::from_str(text).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(values: &[&str]) -> Value {
        let env: Value = values.iter().map(|value| json!({"name": "VARIABLE", "value": value})).collect();
        json!({"metadata": {"name": "shop"}, "spec": {"containers": [{"name": "cart", "image": "ghcr.io/acme/cart", "env": env}]}})
    }

    #[test]
    fn a_value_is_hidden_however_it_is_quoted_unless_it_is_public() {
        let confidential = Confidential::of([&pod(&["pass", "pass\"word\n2", "cart", "debug", "1"])]);
        let message = "cart has pass\"word\n2 or \"pass\\\"word\\n2\", pass, debug and 1";
        assert_eq!(
            confidential.hide(message, "level != 'debug'"),
            "cart has (hidden) or \"(hidden)\", (hidden), debug and 1"
        );
    }

    #[test]
    fn a_long_part_of_a_value_is_hidden_unless_it_is_public() {
        let confidential =
            Confidential::of([&pod(&["postgres://robot:hunter2-hunter2@db", "ghcr.io/acme/cache"])]);
        assert_eq!(
            confidential.hide("ghcr.io/acme/cart logs in as «robot:hunter2-hunter2»", ""),
            "ghcr.io/acme/cart logs in as «(hidden)»"
        );
    }

    #[test]
    fn a_secrets_values_are_hidden_in_base64_and_as_text() {
        let secret = json!({"kind": "Secret", "data": {"key": "aHVudGVyMg=="}});
        assert_eq!(Confidential::of([&secret]).hide("aHVudGVyMg== hunter2", ""), "(hidden) (hidden)");
    }

    #[test]
    fn blanking_reaches_a_copy_in_an_annotation() {
        let mut object = pod(&["hunter2"]);
        object["metadata"]["annotations"] =
            json!({"original": pod(&["hunter3"]).to_string(), "note": "\"env\""});
        assert!(blank_env_values(&mut object));
        assert!(!object.to_string().contains("hunter"));
        assert_eq!(object["spec"], pod(&[""])["spec"]);
        assert_eq!(object["metadata"]["annotations"]["note"], "\"env\"");
        assert!(!blank_env_values(&mut object));
    }
}
