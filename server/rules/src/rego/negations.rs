//! OPA evaluates the operands of a negated expression first, so `not count(x) > 0` is undefined when
//! `count` fails. regorus would take it for true. Each operand therefore gets a statement of its own,
//! as in `__operand9 := count(x); not __operand9 > 0`.

use std::collections::BTreeMap;

use regorus::unstable::{AssignOp, BoolOp, Expr, Literal, LiteralStmt, Module, Span};

use super::syntax::{Node, extent, roots};

const PREFIX: &str = "__operand";

/// The rule's text with operands moved out of negations, or `None` if there is none to move.
/// A negation inside another is left for the next round, so `round` keeps the new names apart.
pub(super) fn move_operands(text: &str, module: &Module, round: usize) -> Result<Option<String>, String> {
    let mut replacements = BTreeMap::new();
    let mut pending = roots(module);
    while let Some(node) = pending.pop() {
        pending.extend(node.children());
        let Node::Query(query) = node else { continue };
        for statement in &query.stmts {
            let Literal::NotExpr { span, expr } = &statement.literal else { continue };
            let operands = operands_of(expr);
            if operands.is_empty() {
                continue;
            }
            let statements =
                split(text, statement, span, &operands, round).ok_or("a negation cannot be read")?;
            // A body such as `if not f(x)` has no braces, and needs them for several statements.
            let is_bare = query.span.start == statement.span.start;
            let replacement = if is_bare { format!("{{ {statements} }}") } else { statements };
            let range = extent(text, &statement.span);
            replacements.insert(range.start, (range.end, replacement));
        }
    }
    if replacements.is_empty() {
        return Ok(None);
    }

    let mut rewritten = String::new();
    let mut copied = 0;
    for (start, (end, replacement)) in replacements {
        if let Some(between) = text.get(copied..start) {
            rewritten.extend([between, &replacement]);
            copied = end;
        }
    }
    rewritten.extend(text.get(copied..));
    Ok(Some(rewritten))
}

/// The statements that take the place of one negation. Each keeps its `with` modifiers.
fn split(
    text: &str,
    statement: &LiteralStmt,
    literal: &Span,
    operands: &[&Expr],
    round: usize,
) -> Option<String> {
    let whole = extent(text, &statement.span);
    let modifiers = text.get(extent(text, literal).end..whole.end)?;
    let mut assignments = String::new();
    let mut negation = String::new();
    let mut copied = whole.start;
    for operand in operands {
        let range = extent(text, operand.span());
        let name = format!("{PREFIX}{round}_{}", range.start);
        assignments += &format!("{name} := {}{modifiers}; ", text.get(range.clone())?);
        negation += text.get(copied..range.start)?;
        // regorus takes a variable that stands alone as an index for a loop, and may run that loop first.
        let is_index = negation.trim_end_matches([' ', '\t', '\r', '\n', '(']).ends_with('[');
        negation += &if is_index { format!(" [{name}][0]") } else { format!(" {name}") };
        copied = range.end;
    }
    negation += text.get(copied..whole.end)?;
    Some(assignments + &negation)
}

/// What OPA evaluates outside the negation of `expr`, in the order in which it is written.
fn operands_of(expr: &Expr) -> Vec<&Expr> {
    match expr {
        Expr::BoolExpr { op: BoolOp::Eq, lhs, rhs, .. }
        | Expr::AssignExpr { op: AssignOp::Eq, lhs, rhs, .. } => [inside(lhs), inside(rhs)].concat(),
        Expr::Call { .. } | Expr::BoolExpr { .. } | Expr::Membership { .. } => operands_in_parts(expr),
        Expr::ArithExpr { .. } | Expr::BinExpr { .. } => operands_in_parts(expr),
        _ => inside(expr),
    }
}

/// A reference that stands alone or beside `==` stays, so `not input.absent == 1` is true.
fn inside(term: &Expr) -> Vec<&Expr> {
    match term {
        Expr::Var { .. } => Vec::new(),
        Expr::RefDot { refr, .. } => inside(refr),
        Expr::RefBrack { refr, index, .. } => [inside(refr), as_operand(index)].concat(),
        _ => as_operand(term),
    }
}

/// The parts of a term that may be undefined.
fn as_operand(term: &Expr) -> Vec<&Expr> {
    match term {
        Expr::Var { span, .. } if span.text() == "_" || span.text().starts_with(PREFIX) => Vec::new(),
        Expr::RefBrack { refr, .. } if is_moved_index(refr) => Vec::new(),
        Expr::Array { .. } | Expr::Set { .. } | Expr::Object { .. } => operands_in_parts(term),
        Expr::Var { .. } | Expr::RefDot { .. } | Expr::RefBrack { .. } | Expr::Call { .. } => vec![term],
        Expr::ArithExpr { .. } | Expr::BinExpr { .. } => vec![term],
        Expr::BoolExpr { .. } | Expr::Membership { .. } => vec![term],
        _ => Vec::new(),
    }
}

fn operands_in_parts(expr: &Expr) -> Vec<&Expr> {
    let mut operands = Vec::new();
    for part in Node::Expr(expr).children() {
        if let Node::Expr(part) = part {
            operands.extend(as_operand(part));
        }
    }
    operands
}

/// Whether this is the array in which an earlier round has put a moved index.
fn is_moved_index(expr: &Expr) -> bool {
    let Expr::Array { items, .. } = expr else { return false };
    matches!(items.as_slice(), [only] if only.span().text().starts_with(PREFIX))
}
