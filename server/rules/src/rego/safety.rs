//! OPA does not compile a negation that iterates, as `not containers[_].privileged` does. regorus would
//! take it for true as soon as one container is not privileged.

use std::collections::BTreeSet;

use regorus::unstable::{Expr, Literal, Module, Query, Rule};

use super::operators::operation;
use super::syntax::{
    Node, function_name, head_of, parameters, root_name, rule_parts, statement_parts, subexpressions,
    variables,
};

/// The names that have a value at one place in a rule.
type Bound<'a> = BTreeSet<&'a str>;

pub(super) fn check(module: &Module, rules: &[&Rule]) -> Result<(), String> {
    let mut imported = Vec::new();
    for import in &module.imports {
        let alias = import.r#as.as_ref().map(|alias| alias.text().to_owned());
        imported.extend(alias.or_else(|| function_name(&import.refr)));
    }
    let mut globals = Bound::from(["input", "data"]);
    globals.extend(imported.iter().filter_map(|path| path.rsplit('.').next()));
    globals.extend(module.policy.iter().filter_map(|rule| root_name(head_of(rule))));

    for rule in rules {
        let mut outer = globals.clone();
        outer.extend(parameters(rule));
        let parts = rule_parts(rule);
        let mut in_head = outer.clone();
        in_head.extend(parts.iter().filter_map(|part| part.query()).flat_map(bound_by));
        for part in parts {
            check_node(part, if part.expr().is_some() { &in_head } else { &outer })?;
        }
    }
    Ok(())
}

fn check_node<'a>(node: Node<'a>, outer: &Bound<'a>) -> Result<(), String> {
    let Some(query) = node.query() else {
        return node.children().into_iter().try_for_each(|child| check_node(child, outer));
    };
    let mut bound = outer.clone();
    bound.extend(bound_by(query));
    for statement in &query.stmts {
        let Literal::NotExpr { span, expr } = &statement.literal else { continue };
        if let Some(name) = indexes(expr).into_iter().find(|name| *name == "_" || !bound.contains(name)) {
            return Err(format!(
                "on line {}, `not` cannot iterate over [{name}]; use `every`, or move the expression \
                 to a rule of its own and negate that rule",
                span.line
            ));
        }
    }
    node.children().into_iter().try_for_each(|child| check_node(child, &bound))
}

/// The variables to which a query may give a value.
fn bound_by(query: &Query) -> Vec<&str> {
    let mut bound = Vec::new();
    for statement in &query.stmts {
        let mut names: Vec<_> =
            statement_parts(statement).into_iter().filter_map(Node::expr).flat_map(variables).collect();
        match &statement.literal {
            Literal::NotExpr { expr, .. } => {
                let negated = indexes(expr);
                names.retain(|name| !negated.contains(name));
            }
            Literal::Every { key, value, .. } => {
                names.extend(key.iter().chain([value]).map(|name| name.text()))
            }
            _ => {}
        }
        bound.extend(names);
    }
    bound
}

/// The variables that index a reference. OPA evaluates a nested call before the negation, so it may iterate.
fn indexes(expr: &Expr) -> Vec<&str> {
    let mut names = Vec::new();
    if let Expr::RefBrack { index, .. } = expr
        && let Expr::Var { span, .. } = &**index
    {
        names.push(span.text());
    }
    for part in subexpressions(expr) {
        let is_call = matches!(part, Expr::Call { .. } | Expr::BoolExpr { .. }) || operation(part).is_some();
        if !is_call {
            names.extend(indexes(part));
        }
    }
    names
}
