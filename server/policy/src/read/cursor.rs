//! Walks a document. A method that returns `None` for a value that is there has reported why, so
//! readers can go on and find every problem in one pass.

use std::fmt::Display;
use std::str::FromStr;

use countersign_workload::text::shorten;
use serde_json::Value;
use url::Url;

use super::node::{Node, Shape};
use super::problem::{Problem, Report, Severity};

#[derive(Clone)]
pub(crate) struct Cursor<'a> {
    node: &'a Node,
    path: String,
    report: &'a Report,
}

/// A mapping. A field that is null or an empty string counts as absent, as it does in Go.
pub(crate) struct Fields<'a> {
    pub at: Cursor<'a>,
    entries: &'a [(String, Node)],
    /// Fields that a misspelling was taken for, and so need not be reported as missing too.
    misspelt: Vec<&'static str>,
}

impl<'a> Cursor<'a> {
    pub fn root(node: &'a Node, report: &'a Report) -> Self {
        Self { node, path: String::new(), report }
    }

    pub fn error(&self, message: impl Display) {
        self.report.add(Severity::Error, self.node.line, &self.path, message.to_string());
    }

    pub fn warn(&self, message: impl Display) {
        self.report.add(Severity::Warning, self.node.line, &self.path, message.to_string());
    }

    /// Reports an error, for a reader that has nothing to return.
    pub fn refuse<T>(&self, message: impl Display) -> Option<T> {
        self.error(message);
        None
    }

    /// Reports the error of a conversion.
    pub fn accept<T>(&self, result: Result<T, impl Display>) -> Option<T> {
        result.map_err(|error| self.error(error)).ok()
    }

    /// An error here, still without its message.
    pub fn place(&self) -> Problem {
        let (file, field) = (self.report.file().to_owned(), self.path.clone());
        Problem { severity: Severity::Error, file, line: self.node.line, field, message: String::new() }
    }

    pub fn url(&self) -> Option<Url> {
        let url = Url::parse(self.text()?).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.or_else(|| self.refuse("this is not a URL; begin it with https://"))
    }

    pub fn to_json(&self) -> Value {
        self.node.to_json()
    }

    pub fn text(&self) -> Option<&'a str> {
        match &self.node.shape {
            Shape::Scalar(Value::String(text)) => Some(text),
            Shape::Scalar(Value::Bool(_) | Value::Number(_)) => {
                self.refuse(format!("expected text, found {}; put the value in quotes", self.node.describe()))
            }
            _ => self.mismatch("text"),
        }
    }

    pub fn parse<T: FromStr<Err: Display>>(&self) -> Option<T> {
        self.accept(self.text()?.parse::<T>())
    }

    /// Text that `check` accepts.
    pub fn checked(&self, check: impl Fn(&str) -> Result<(), &'static str>) -> Option<&'a str> {
        let text = self.text()?;
        check(text)
            .map_err(|rule| self.error(format!("{:?} is not valid: {rule}", shorten(text, 80))))
            .ok()?;
        Some(text)
    }

    pub fn boolean(&self) -> Option<bool> {
        match self.node.shape {
            Shape::Scalar(Value::Bool(value)) => Some(value),
            _ => self.mismatch("true or false, without quotes"),
        }
    }

    pub fn integer(&self) -> Option<i64> {
        match &self.node.shape {
            Shape::Scalar(Value::Number(number)) if number.is_i64() => number.as_i64(),
            _ => self.mismatch("a whole number"),
        }
    }

    pub fn choice<T: Copy>(&self, choices: &[(&'static str, T)]) -> Option<T> {
        let text = self.text()?;
        if let Some((_, value)) = choices.iter().find(|(name, _)| *name == text) {
            return Some(*value);
        }
        let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
        self.refuse(format!("unknown value {:?}; {}", shorten(text, 80), advice(text, &names)))
    }

    /// Reads every item, even after one has failed.
    pub fn list<T>(&self, mut read: impl FnMut(Cursor<'a>) -> Option<T>) -> Option<Vec<T>> {
        let Shape::List(items) = &self.node.shape else { return self.mismatch("a list") };
        let cursor =
            |(index, node)| Cursor { node, path: format!("{}[{index}]", self.path), report: self.report };
        let items: Vec<Option<T>> = items.iter().enumerate().map(cursor).map(&mut read).collect();
        items.into_iter().collect()
    }

    pub fn non_empty_list<T>(&self, read: impl FnMut(Cursor<'a>) -> Option<T>) -> Option<Vec<T>> {
        let items = self.list(read)?;
        if items.is_empty() { self.refuse("the list is empty; add at least one entry") } else { Some(items) }
    }

    /// A mapping with keys of the user's choosing.
    pub fn mapping(&self) -> Option<Fields<'a>> {
        let Shape::Map(entries) = &self.node.shape else { return self.mismatch("a mapping") };
        Some(Fields { at: self.clone(), entries, misspelt: Vec::new() })
    }

    /// A mapping that may have only the `known` fields.
    pub fn fields(&self, known: &[&'static str]) -> Option<Fields<'a>> {
        let mut fields = self.mapping()?;
        for (key, node) in fields.entries.iter().filter(|(key, _)| !known.contains(&key.as_str())) {
            self.child(key, node).error(format!("unknown field; {}", advice(key, known)));
            fields.misspelt.extend(suggest(key, known));
        }
        Some(fields)
    }

    fn child(&self, key: &str, node: &'a Node) -> Self {
        let key = shorten(key, 80);
        let path = if self.path.is_empty() { key } else { format!("{}.{key}", self.path) };
        Self { node, path, report: self.report }
    }

    fn mismatch<T>(&self, expected: &str) -> Option<T> {
        self.refuse(format!("expected {expected}, found {}", self.node.describe()))
    }
}

impl<'a> Fields<'a> {
    pub fn get(&self, name: &str) -> Option<Cursor<'a>> {
        let (key, node) = self.entries.iter().find(|(key, node)| key == name && !node.is_blank())?;
        Some(self.at.child(key, node))
    }

    pub fn require(&self, name: &str) -> Option<Cursor<'a>> {
        let found = self.get(name);
        if found.is_none() && !self.misspelt.contains(&name) {
            self.absent(name).error("this field is required; add it");
        }
        found
    }

    /// The place of a field that is not there, for reporting that.
    pub fn absent(&self, name: &str) -> Cursor<'a> {
        self.at.child(name, self.at.node)
    }

    /// The one field that is set among `names`.
    pub fn exactly_one(&self, names: &[&'static str]) -> Option<(&'static str, Cursor<'a>)> {
        let mut set: Vec<_> = names.iter().filter_map(|&name| Some((name, self.get(name)?))).collect();
        let paths =
            |names: &[&str]| names.iter().map(|name| self.absent(name).path).collect::<Vec<_>>().join(", ");
        match set.len() {
            1 => set.pop(),
            0 if names.iter().any(|name| self.misspelt.contains(name)) => None,
            0 => self.at.refuse(format!("set one of {}", paths(names))),
            _ => self.at.refuse(format!("keep only one of {}", paths(names))),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'a str, Cursor<'a>)> {
        self.entries.iter().map(|(key, node)| (key.as_str(), self.at.child(key, node)))
    }
}

/// The known word that `word` is most likely a misspelling of.
pub(crate) fn suggest(word: &str, known: &[&'static str]) -> Option<&'static str> {
    let word = shorten(word, 80).to_lowercase();
    let distances =
        known.iter().map(|&name| (strsim::damerau_levenshtein(&word, &name.to_lowercase()), name));
    distances.filter(|(distance, name)| *distance <= name.len().div_ceil(3)).min().map(|(_, name)| name)
}

fn advice(word: &str, known: &[&'static str]) -> String {
    match suggest(word, known) {
        Some(name) => format!("did you mean {name:?}?"),
        None => format!("use one of: {}", known.join(", ")),
    }
}
