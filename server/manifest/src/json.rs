//! Reading and changing JSON objects whose shape may be wrong.

use serde_json::Value;

pub type Object = serde_json::Map<String, Value>;

pub fn text<'a>(object: &'a Object, key: &str) -> Option<&'a str> {
    object.get(key)?.as_str()
}

/// The value at a path of keys.
pub fn at<'a>(object: &'a Object, path: &[&str]) -> Option<&'a Value> {
    let (first, rest) = path.split_first()?;
    rest.iter().try_fold(object.get(*first)?, |value, key| value.get(key))
}

/// Sets a field that is absent or null, and returns the field either way.
pub fn default<'a>(object: &'a mut Object, key: &str, value: impl Into<Value>) -> &'a mut Value {
    let field = object.entry(key).or_insert(Value::Null);
    if field.is_null() {
        *field = value.into();
    }
    field
}

/// The object in a field, made if absent.
pub fn child<'a>(object: &'a mut Object, key: &str) -> Option<&'a mut Object> {
    default(object, key, Object::new()).as_object_mut()
}

/// The object at a path of keys, made if absent.
pub fn descendant<'a>(object: &'a mut Object, path: &[&str]) -> Option<&'a mut Object> {
    path.iter().try_fold(object, |object, key| child(object, key))
}

/// Appends to the list in a field, made if absent.
pub fn push(object: &mut Object, key: &str, item: Value) {
    if let Value::Array(list) = default(object, key, Value::Array(Vec::new())) {
        list.push(item);
    }
}

/// The objects in a list field.
pub fn items<'a>(object: &'a Object, key: &str) -> impl Iterator<Item = &'a Object> + use<'a> {
    object.get(key).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_object)
}

pub fn items_mut<'a>(object: &'a mut Object, key: &str) -> impl Iterator<Item = &'a mut Object> + use<'a> {
    object.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_object_mut)
}

/// Appends a string to the list in a field, unless it is there.
pub fn include(object: &mut Object, key: &str, item: &str) {
    if !object.get(key).and_then(Value::as_array).is_some_and(|list| list.iter().any(|other| other == item)) {
        push(object, key, item.into());
    }
}

/// Gives two names of one field the same value. The first wins.
pub fn mirror(object: &mut Object, first: &str, second: &str) {
    if let Some(value) = object.get(first).or_else(|| object.get(second)).cloned() {
        object.insert(first.into(), value.clone());
        object.insert(second.into(), value);
    }
}
