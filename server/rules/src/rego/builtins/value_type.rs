//! The types of built-in functions' parameters and results.

use regorus::Value;

use super::items_of;

/// A set of kinds of value, one bit for each.
#[derive(Clone, Copy)]
pub(in crate::rego) struct Type {
    kinds: u8,
    /// The kinds that the items of an array or a set may have.
    items: u8,
}

impl Type {
    pub(in crate::rego) const NULL: Self = Self::bit(0);
    pub(in crate::rego) const BOOLEAN: Self = Self::bit(1);
    pub(in crate::rego) const INTEGER: Self = Self::bit(2);
    const FRACTION: Self = Self::bit(3);
    pub(in crate::rego) const NUMBER: Self = Self::INTEGER.or(Self::FRACTION);
    pub(in crate::rego) const STRING: Self = Self::bit(4);
    pub(in crate::rego) const ARRAY: Self = Self::bit(5);
    pub(in crate::rego) const OBJECT: Self = Self::bit(6);
    pub(in crate::rego) const SET: Self = Self::bit(7);
    pub(in crate::rego) const ANY: Self = Self { kinds: u8::MAX, items: u8::MAX };

    const fn bit(index: u8) -> Self {
        Self { kinds: 1 << index, items: u8::MAX }
    }

    pub(in crate::rego) const fn or(self, other: Self) -> Self {
        Self { kinds: self.kinds | other.kinds, items: self.items & other.items }
    }

    /// This array or set, with items of one type.
    pub(super) const fn of(self, items: Self) -> Self {
        Self { kinds: self.kinds, items: items.kinds }
    }

    pub(in crate::rego) fn items(self) -> Self {
        Self { kinds: self.items, items: u8::MAX }
    }

    pub(in crate::rego) fn overlaps(self, other: Self) -> bool {
        self.kinds & other.kinds != 0
    }

    pub(super) fn admits(self, value: &Value) -> bool {
        let kind = match value {
            Value::Null => Self::NULL,
            Value::Bool(_) => Self::BOOLEAN,
            Value::Number(number) if number.is_integer() => Self::INTEGER,
            Value::Number(_) => Self::FRACTION,
            Value::String(_) => Self::STRING,
            Value::Array(_) => Self::ARRAY,
            Value::Object(_) => Self::OBJECT,
            Value::Set(_) => Self::SET,
            Value::Undefined => return false,
        };
        let takes_any_item = self.items == u8::MAX;
        self.overlaps(kind)
            && (takes_any_item || items_of(value).iter().all(|item| self.items().admits(item)))
    }
}
