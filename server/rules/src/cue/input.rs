//! A rule's input, written as CUE.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

/// The parts of a statement in which a rule may name only what is there.
pub(super) const CLOSED: [&str; 2] = ["predicate", "subject"];
/// A hidden field that tells the input's structs from the rule's own.
pub(super) const MARK: &str = "_countersignInput";
/// A hidden field in which a struct of the input lists its keys. A rule can fill in a field of the
/// struct itself, but never one of this list.
pub(super) const KEYS: &str = "_countersignKeys";

pub(super) struct Input<'a> {
    json: &'a str,
    fields: BTreeMap<String, &'a RawValue>,
}

impl<'a> Input<'a> {
    pub(super) fn read(json: &'a str) -> Result<Self, String> {
        let fields = serde_json::from_str(json).or(Err("its input is not a JSON object"))?;
        Ok(Self { json, fields })
    }

    /// The input as JSON that CUE can read.
    pub(super) fn json(&self) -> String {
        to_cue(self.json, false)
    }

    /// The input with [`MARK`] and [`KEYS`] in every struct.
    pub(super) fn marked(&self) -> String {
        let mut text = String::new();
        for (name, value) in &self.fields {
            text += &format!("{KEYS}: {}", field(name, "true"));
            text += &field(name, &to_cue(value.get(), true));
        }
        text
    }

    /// The input with its [`CLOSED`] parts in definitions. CUE then refuses any field that the rule would add.
    pub(super) fn closed(&self) -> String {
        let mut text = String::new();
        for (name, value) in &self.fields {
            let value = to_cue(value.get(), false);
            if CLOSED.contains(&name.as_str()) {
                text += &format!("_#countersign_{name}: {value}\n");
                text += &field(name, &format!("_#countersign_{name}"));
            } else {
                text += &field(name, &value);
            }
        }
        for name in CLOSED.into_iter().filter(|name| !self.fields.contains_key(*name)) {
            text += &format!("\"{name}\"?: _|_\n");
        }
        text
    }

    /// How many of a path's first keys and indexes lead to something in the input.
    pub(super) fn depth_of(&self, path: &[String]) -> usize {
        let mut value = path.first().and_then(|name| self.fields.get(name)).copied();
        let mut depth = 0;
        while let Some(parent) = value {
            depth += 1;
            value = path.get(depth).and_then(|key| child(parent, key));
        }
        depth
    }
}

fn child<'a>(parent: &'a RawValue, key: &str) -> Option<&'a RawValue> {
    if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(parent.get()) {
        return items.get(key.parse::<usize>().ok()?).copied();
    }
    serde_json::from_str::<BTreeMap<String, &RawValue>>(parent.get()).ok()?.remove(key)
}

/// A quoted label declares no name, so it hides none of the rule's.
fn field(name: &str, value: &str) -> String {
    format!("{}: {value}\n", to_cue(&serde_json::Value::from(name).to_string(), false))
}

/// JSON is CUE, except that CUE takes a line break for a comma and refuses a byte order mark.
fn to_cue(json: &str, is_marked: bool) -> String {
    let mut cue = String::with_capacity(json.len());
    let mut in_string = false;
    let mut string_start = 0;
    let mut characters = json.chars();
    while let Some(character) = characters.next() {
        if character == '"' && !in_string {
            string_start = cue.len();
        }
        in_string ^= character == '"';
        match character {
            '\\' => cue.extend([character].into_iter().chain(characters.next())),
            '\u{feff}' => cue += "\\ufeff",
            '\n' | '\r' => {}
            '{' if is_marked && !in_string => cue += &format!("{{{MARK}: true,"),
            ':' if is_marked && !in_string => {
                let key = cue.split_off(string_start);
                cue += &format!("{KEYS}: {key}: true, {key}:");
            }
            _ => cue.push(character),
        }
    }
    cue
}
