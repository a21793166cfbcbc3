//! The literal `env` values of a Pod spec, and a Secret's values: they must reach no message and no viewer.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value;

const HIDDEN: &str = "(hidden)";
/// Shorter text, such as `1` or `yes`, turns up in any message by chance.
const SHORTEST_VALUE: usize = 4;
/// Viewers see these fields anyway, so a value that only repeats one of them is no secret.
const PUBLIC_FIELDS: [&str; 3] = ["name", "namespace", "image"];

/// The values that a rule was given, and may quote.
#[derive(Default)]
pub struct Confidential {
    values: BTreeSet<String>,
    public: BTreeSet<String>,
}

impl Confidential {
    pub fn of<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut found = Self::default();
        for object in objects {
            found.add_env_values(object);
            found.add_secret_values(object);
        }
        found
    }

    /// Replaces each value in a message. One that stands in `rule`, the rule's own text, is no secret.
    pub fn hide(&self, message: &str, rule: &str) -> String {
        let mut spellings = Vec::new();
        for value in self.values.difference(&self.public) {
            if value.len() >= SHORTEST_VALUE && !rule.contains(value) {
                let quoted = Value::from(value.as_str()).to_string();
                spellings.extend(
                    quoted.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).map(str::to_owned),
                );
                spellings.push(value.clone());
            }
        }
        // The longest goes first, or a value inside another would leave the rest of that one standing.
        spellings.sort_by_key(|spelling| std::cmp::Reverse(spelling.len()));
        spellings.iter().fold(message.to_owned(), |message, spelling| message.replace(spelling, HIDDEN))
    }

    fn add_env_values(&mut self, value: &Value) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.add_env_values(item)),
            Value::Object(fields) => {
                let variables = fields.get("env").and_then(Value::as_array).into_iter().flatten();
                for literal in variables.filter_map(|variable| variable.get("value")?.as_str()) {
                    self.values.insert(literal.trim().to_owned());
                }
                let public = PUBLIC_FIELDS.iter().filter_map(|field| fields.get(*field)?.as_str());
                self.public.extend(public.map(str::to_owned));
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
        json!({"metadata": {"name": "shop"}, "spec": {"containers": [{"name": "cart", "env": env}]}})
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
