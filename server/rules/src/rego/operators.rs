//! In OPA an operator is a built-in function, and one that fails leaves its expression undefined.
//! regorus has no way to replace its operators, so `a + b` is rewritten as a call of our function.

use std::collections::{BTreeMap, BTreeSet};

use regorus::unstable::{ArithOp, BinOp, Expr, Literal, Module};

use super::syntax::{Node, extent, roots};

/// The name of the built-in function for an operator, and its operands.
pub(super) fn operation(expr: &Expr) -> Option<(&'static str, Vec<&Expr>)> {
    let (name, lhs, rhs) = match expr {
        Expr::ArithExpr { op: ArithOp::Add, lhs, rhs, .. } => ("__plus", lhs, rhs),
        Expr::ArithExpr { op: ArithOp::Sub, lhs, rhs, .. } => ("__minus", lhs, rhs),
        Expr::ArithExpr { op: ArithOp::Mul, lhs, rhs, .. } => ("__mul", lhs, rhs),
        Expr::ArithExpr { op: ArithOp::Div, lhs, rhs, .. } => ("__div", lhs, rhs),
        Expr::ArithExpr { op: ArithOp::Mod, lhs, rhs, .. } => ("__rem", lhs, rhs),
        Expr::BinExpr { op: BinOp::Intersection, lhs, rhs, .. } => ("__and", lhs, rhs),
        Expr::BinExpr { op: BinOp::Union, lhs, rhs, .. } => ("__or", lhs, rhs),
        Expr::Membership { key: None, value, collection, .. } => ("__member", value, collection),
        Expr::Membership { key: Some(key), value, collection, .. } => {
            return Some(("__entry", vec![key, value, collection]));
        }
        _ => return None,
    };
    Some((name, vec![lhs, rhs]))
}

/// The rule's text with a call for each operator. Every line keeps its number.
pub(super) fn as_calls(text: &str, module: &Module) -> Result<String, String> {
    // These are found by the operator's offset, since the tree may hold one expression twice.
    let mut operations = BTreeMap::new();
    let mut collections = BTreeSet::new();
    let mut pending = roots(module);
    while let Some(node) = pending.pop() {
        pending.extend(node.children());
        for statement in node.query().iter().flat_map(|query| &query.stmts) {
            if let Literal::SomeIn { collection, .. } = &statement.literal {
                let range = extent(text, collection.span());
                collections.insert((range.start, range.end));
            }
        }
        let Node::Expr(expr) = node else { continue };
        let Some((name, operands)) = operation(expr) else { continue };
        let [.., lhs, _] = operands.as_slice() else { continue };
        let operator = operator_after(text, lhs.span().end as usize).ok_or("an operator cannot be read")?;
        operations.insert(operator, (name, extent(text, expr.span())));
    }

    let mut insertions: BTreeMap<usize, String> = BTreeMap::new();
    for (name, range) in operations.values() {
        // Of two operations that begin at one place, the later operator is the outer one.
        insertions.entry(range.start).or_default().insert_str(0, &format!(" {name}("));
        insertions.entry(range.end).or_default().insert(0, ')');
    }
    // `some x in null` is an error in regorus. The call makes it undefined, as it is in OPA.
    for (start, end) in collections {
        insertions.entry(start).or_default().insert_str(0, " __collection(");
        insertions.entry(end).or_default().insert(0, ')');
    }
    let mut rewritten = String::new();
    let mut characters = text.char_indices().chain([(text.len(), '\n')]);
    while let Some((offset, character)) = characters.next() {
        rewritten.extend(insertions.remove(&offset));
        let is_operator = operations.contains_key(&offset);
        rewritten.push(if is_operator { ',' } else { character });
        // Only `in` has a second character.
        if is_operator && character == 'i' {
            characters.next();
        }
    }
    Ok(rewritten)
}

/// Only spaces, comments, closing quotes and parentheses stand between an operand and its operator.
fn operator_after(text: &str, operand_end: usize) -> Option<usize> {
    let mut in_comment = false;
    for (offset, character) in text.get(operand_end..)?.char_indices() {
        match character {
            '#' => in_comment = true,
            '\n' => in_comment = false,
            '+' | '-' | '*' | '/' | '%' | '&' | '|' | 'i' if !in_comment => {
                return Some(operand_end + offset);
            }
            _ => {}
        }
    }
    None
}
