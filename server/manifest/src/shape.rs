//! Applies a table of fields to an object, as a round trip through the API server's Go types would.

use serde_json::Value;

use crate::json::{self, Object};
use crate::quantity;

/// A Go struct. A field that is not listed is dropped when it is null, zero or an empty list.
pub struct Shape {
    fields: &'static [(&'static str, Field)],
    /// Defaults that depend on other fields. They run last, so they see normal forms.
    finish: Option<fn(&mut Object)>,
}

pub enum Field {
    /// A pointer or a required field: its zero value stays.
    Kept,
    /// A default for a string that is absent or empty.
    Text(&'static str),
    /// A default for a number that is absent or zero.
    NonZero(i64),
    /// A default for a number that is absent.
    Number(i64),
    /// A default for a boolean that is absent.
    Flag(bool),
    /// A default, as JSON, for any other field that is absent.
    Json(&'static str),
    /// A map of strings: dropped when empty, while empty strings in it stay.
    Strings,
    Quantity,
    /// A map of quantities.
    Quantities,
    /// A struct held by value, which is there even if the manifest omits it.
    Always(&'static Shape),
    /// A pointer to a struct, or a list of structs.
    Nested(&'static Shape),
}

pub const PLAIN: Shape = Shape::of(&[]);

impl Shape {
    pub const fn of(fields: &'static [(&'static str, Field)]) -> Self {
        Self { fields, finish: None }
    }

    pub const fn then(self, finish: fn(&mut Object)) -> Self {
        Self { finish: Some(finish), ..self }
    }

    pub fn apply(&self, object: &mut Object) {
        object.retain(|key, value| {
            let field = self.fields.iter().find(|(name, _)| name == key).map(|(_, field)| field);
            !field.unwrap_or(&Field::Nested(&PLAIN)).omits(value)
        });
        for (key, value) in object.iter_mut() {
            if !self.fields.iter().any(|(name, _)| name == key) {
                PLAIN.apply_within(value);
            }
        }
        for (key, field) in self.fields {
            if let Some(value) = field.default() {
                json::default(object, key, value);
            }
            if let Some(value) = object.get_mut(*key) {
                field.normalise(value);
            }
        }
        if let Some(finish) = self.finish {
            finish(object);
        }
    }

    fn apply_within(&self, value: &mut Value) {
        match value {
            Value::Object(object) => self.apply(object),
            Value::Array(list) => {
                list.iter_mut().filter_map(Value::as_object_mut).for_each(|o| self.apply(o))
            }
            _ => {}
        }
    }
}

impl Field {
    fn omits(&self, value: &Value) -> bool {
        let keeps_zero =
            matches!(self, Self::Kept | Self::Number(_) | Self::Flag(_) | Self::Json(_) | Self::Quantity);
        match value {
            Value::Null => true,
            Value::Array(list) => list.is_empty() && !keeps_zero,
            Value::Object(map) => map.is_empty() && matches!(self, Self::Strings | Self::Quantities),
            Value::Bool(flag) => !flag && !keeps_zero,
            Value::Number(number) => number.as_f64() == Some(0.0) && !keeps_zero,
            Value::String(text) => text.is_empty() && !keeps_zero,
        }
    }

    fn default(&self) -> Option<Value> {
        match *self {
            Self::Text(text) => Some(text.into()),
            Self::NonZero(number) | Self::Number(number) => Some(number.into()),
            Self::Flag(flag) => Some(flag.into()),
            Self::Json(text) => serde_json::from_str(text).ok(),
            Self::Always(_) => Some(Object::new().into()),
            Self::Kept | Self::Strings | Self::Quantity | Self::Quantities | Self::Nested(_) => None,
        }
    }

    fn normalise(&self, value: &mut Value) {
        match (self, value) {
            (Self::Always(shape) | Self::Nested(shape), value) => shape.apply_within(value),
            (Self::Quantity, value) => quantity::normalise(value, quantity::NANO),
            (Self::Quantities, Value::Object(map)) => {
                map.values_mut().for_each(|value| quantity::normalise(value, quantity::MILLI));
            }
            (Self::Strings, Value::Object(map)) => {
                map.values_mut().filter(|value| value.is_null()).for_each(|value| *value = "".into());
            }
            _ => {}
        }
    }
}
