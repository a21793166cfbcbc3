//! Reads a label selector.

use countersign_workload::{LabelSelector, Operator, Requirement};

use super::metadata::{check_label, read_labels};
use crate::read::Cursor;

pub(super) fn read(at: &Cursor<'_>) -> Option<LabelSelector> {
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
