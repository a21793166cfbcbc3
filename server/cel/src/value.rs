//! CEL's values. Those from JSON borrow it, and all are cheap to clone.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Deref;
use std::sync::Arc;

use serde_json::Value as Json;

use crate::error::{Outcome, fail};
use crate::library::{Cidr, NamedFormat, Quantity, Semver, Timestamp, Url};

#[derive(Debug, Clone)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    Str(Text<'a>),
    Bytes(Arc<[u8]>),
    List(List<'a>),
    Map(Map<'a>),
    Optional(Option<Arc<Value<'a>>>),
    Type(&'static str),
    /// In nanoseconds.
    Duration(i64),
    Timestamp(Timestamp),
    Url(Arc<Url>),
    Ip(IpAddr),
    Cidr(Cidr),
    Quantity(Arc<Quantity>),
    Semver(Arc<Semver>),
    Format(&'static NamedFormat),
}

impl<'a> Value<'a> {
    pub fn from_json(json: &'a Json) -> Self {
        match json {
            Json::Null => Self::Null,
            Json::Bool(value) => Self::Bool(*value),
            Json::Number(number) => match (number.as_i64(), number.as_f64().unwrap_or(f64::NAN)) {
                (Some(int), _) => Self::Int(int),
                // Go's clients send 2.0 as 2.
                (None, n) if n.fract() == 0.0 && n.abs() < i64::MAX as f64 => Self::Int(n as i64),
                (None, n) => Self::Double(n),
            },
            Json::String(text) => Self::Str(Text::Borrowed(text)),
            Json::Array(items) => Self::List(List::Json(items)),
            Json::Object(fields) => Self::Map(Map::Json(fields)),
        }
    }

    pub fn string(text: impl Into<Arc<str>>) -> Self {
        Self::Str(Text::Shared(text.into()))
    }

    pub fn count(count: usize) -> Self {
        Self::Int(i64::try_from(count).unwrap_or(i64::MAX))
    }

    pub fn optional(value: Option<Self>) -> Self {
        Self::Optional(value.map(Arc::new))
    }

    pub fn list(items: Vec<Self>) -> Self {
        let depth = 1 + items.iter().map(Self::depth).max().unwrap_or(0);
        Self::List(List::Built(Arc::new(Built { items, depth })))
    }

    pub fn map(items: Entries<'a>) -> Self {
        let depth = 1 + items.values().map(|(_, value)| value.depth()).max().unwrap_or(0);
        Self::Map(Map::Built(Arc::new(Built { items, depth })))
    }

    /// How deeply an expression has nested this value. Borrowed JSON counts for nothing.
    pub fn depth(&self) -> usize {
        match self {
            Self::List(List::Built(list)) => list.depth,
            Self::Map(Map::Built(map)) => map.depth,
            Self::Optional(Some(value)) => 1 + value.depth(),
            _ => 0,
        }
    }

    /// The length of a string or bytes, for pricing.
    pub fn byte_len(&self) -> usize {
        match self {
            Self::Str(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            Self::Url(url) => url.byte_len(),
            Self::Semver(version) => version.byte_len(),
            _ => 0,
        }
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null_type",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Uint(_) => "uint",
            Self::Double(_) => "double",
            Self::Str(_) => "string",
            Self::Bytes(_) => "bytes",
            Self::List(_) => "list",
            Self::Map(_) => "map",
            Self::Optional(_) => "optional_type",
            Self::Type(_) => "type",
            Self::Duration(_) => "google.protobuf.Duration",
            Self::Timestamp(_) => "google.protobuf.Timestamp",
            Self::Url(_) => "kubernetes.URL",
            Self::Ip(_) => "net.IP",
            Self::Cidr(_) => "net.CIDR",
            Self::Quantity(_) => "kubernetes.Quantity",
            Self::Semver(_) => "kubernetes.Semver",
            Self::Format(_) => "kubernetes.NamedFormat",
        }
    }
}

#[derive(Debug, Clone)]
pub enum Text<'a> {
    Borrowed(&'a str),
    Shared(Arc<str>),
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::Borrowed(text) => text,
            Self::Shared(text) => text,
        }
    }
}

/// The contents of a list or map that an expression made.
#[derive(Debug)]
pub struct Built<T> {
    items: T,
    depth: usize,
}

#[derive(Debug, Clone)]
pub enum List<'a> {
    Json(&'a [Json]),
    Built(Arc<Built<Vec<Value<'a>>>>),
}

impl<'a> List<'a> {
    pub fn len(&self) -> usize {
        match self {
            Self::Json(items) => items.len(),
            Self::Built(list) => list.items.len(),
        }
    }

    pub fn get(&self, index: usize) -> Option<Value<'a>> {
        match self {
            Self::Json(items) => items.get(index).map(Value::from_json),
            Self::Built(list) => list.items.get(index).cloned(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Value<'a>> {
        (0..self.len()).filter_map(|index| self.get(index))
    }
}

/// A map key, in a form that makes equal numbers of different types the same.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Bool(bool),
    Whole(i128),
    Fraction(u64),
    Str(Arc<str>),
}

impl Key {
    pub fn of(value: &Value) -> Outcome<Self> {
        Ok(match value {
            Value::Bool(value) => Self::Bool(*value),
            Value::Int(n) => Self::Whole((*n).into()),
            Value::Uint(n) => Self::Whole((*n).into()),
            Value::Double(n) if *n == (*n as i128) as f64 => Self::Whole(*n as i128),
            Value::Double(n) => Self::Fraction(n.to_bits()),
            Value::Str(Text::Shared(text)) => Self::Str(text.clone()),
            Value::Str(Text::Borrowed(text)) => Self::Str((*text).into()),
            other => return fail(format!("unsupported key type: {}", other.type_name())),
        })
    }
}

/// Each key as it was written, with its value.
pub type Entries<'a> = BTreeMap<Key, (Value<'a>, Value<'a>)>;

#[derive(Debug, Clone)]
pub enum Map<'a> {
    Json(&'a serde_json::Map<String, Json>),
    Built(Arc<Built<Entries<'a>>>),
}

impl<'a> Map<'a> {
    pub fn len(&self) -> usize {
        match self {
            Self::Json(fields) => fields.len(),
            Self::Built(map) => map.items.len(),
        }
    }

    pub fn get(&self, key: &Value) -> Option<Value<'a>> {
        match (self, key) {
            (Self::Json(fields), Value::Str(name)) => fields.get(&**name).map(Value::from_json),
            (Self::Json(_), _) => None,
            (Self::Built(map), _) => map.items.get(&Key::of(key).ok()?).map(|(_, value)| value.clone()),
        }
    }

    pub fn iter(&self) -> Box<dyn Iterator<Item = (Value<'a>, Value<'a>)> + '_> {
        match *self {
            Self::Json(fields) => Box::new(
                fields.iter().map(|(name, json)| (Value::Str(Text::Borrowed(name)), Value::from_json(json))),
            ),
            Self::Built(ref map) => Box::new(map.items.values().cloned()),
        }
    }
}
