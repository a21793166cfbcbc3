//! Label selectors, in documents and as typed on a command line.

use countersign_workload::{LabelSelector, Operator, Requirement};

use serde_json::{Map, Value, json};

use super::metadata::{check_label, read_labels};
use crate::read::Cursor;

pub(crate) fn read(at: &Cursor<'_>) -> Option<LabelSelector> {
    let fields = at.fields(&["matchLabels", "matchExpressions"])?;
    let labels = fields.get("matchLabels").and_then(|at| read_labels(&at)).unwrap_or_default();
    let expressions =
        fields.get("matchExpressions").and_then(|at| at.list(read_expression)).unwrap_or_default();
    let equalities = labels.into_iter().map(|(key, value)| Requirement {
        key,
        operator: Operator::In,
        values: vec![value],
    });
    Some(LabelSelector(equalities.chain(expressions).collect()))
}

fn read_expression(at: Cursor<'_>) -> Option<Requirement> {
    let fields = at.fields(&["key", "operator", "values"])?;
    let key = fields.require("key").and_then(|at| at.checked(|key| check_label(key, "")));
    let operator = fields.require("operator")?.choice(&Operator::ALL.map(|op| (op.as_str(), op)))?;
    let read_value = |at: Cursor<'_>| at.checked(|value| check_label("key", value)).map(str::to_owned);
    let values = match (operator, fields.get("values")) {
        (Operator::In | Operator::NotIn, _) => fields.require("values")?.non_empty_list(read_value)?,
        (_, Some(values)) if !values.list(read_value)?.is_empty() => {
            return values.refuse(format!("{} takes no values; remove them", operator.as_str()));
        }
        _ => Vec::new(),
    };
    Some(Requirement { key: key?.to_owned(), operator, values })
}

/// Reads kubectl's syntax, such as `env=prod,tier in (a,b),!legacy`.
pub fn parse(text: &str) -> Result<LabelSelector, &'static str> {
    let mut is_in_list = false;
    let parts = text.split(|c| {
        is_in_list = c == '(' || (is_in_list && c != ')');
        c == ',' && !is_in_list
    });
    parts
        .filter(|_| !text.trim().is_empty())
        .map(|part| parse_requirement(part.trim()))
        .collect::<Result<_, _>>()
        .map(LabelSelector)
}

fn parse_requirement(text: &str) -> Result<Requirement, &'static str> {
    let forms = [
        ("!=", Operator::NotIn),
        ("==", Operator::In),
        ("=", Operator::In),
        (" notin ", Operator::NotIn),
        (" in ", Operator::In),
    ];
    let (key, operator, values) = match forms
        .into_iter()
        .find_map(|(sign, operator)| Some((text.split_once(sign)?, operator)))
    {
        Some(((key, values), operator)) => {
            (key.trim(), operator, values.trim_matches([' ', '(', ')']).split(',').map(str::trim).collect())
        }
        None => text
            .strip_prefix('!')
            .map_or((text, Operator::Exists, Vec::new()), |key| (key, Operator::DoesNotExist, Vec::new())),
    };
    values.iter().chain(&[""]).try_for_each(|value| check_label(key, value))?;
    Ok(Requirement { key: key.to_owned(), operator, values: values.into_iter().map(str::to_owned).collect() })
}

pub(crate) fn to_json(selector: &LabelSelector) -> Value {
    let (mut labels, mut expressions) = (Map::new(), Vec::new());
    for Requirement { key, operator, values } in &selector.0 {
        match (operator, values.as_slice()) {
            (Operator::In, [value]) if !labels.contains_key(key) => {
                drop(labels.insert(key.clone(), json!(value)))
            }
            _ => expressions.push(json!({"key": key, "operator": operator.as_str(), "values": values})),
        }
    }
    let labels = (!labels.is_empty()).then(|| ("matchLabels", Value::from(labels)));
    labels
        .into_iter()
        .chain((!expressions.is_empty()).then(|| ("matchExpressions", expressions.into())))
        .collect()
}
