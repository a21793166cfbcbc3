//! Finds the rules of a module on which one rule's value may depend.

use std::collections::BTreeSet;

use regorus::unstable::{Expr, Module, Rule};

use super::PACKAGE;
use super::syntax::{Node, function_name, head_of, root_name, rule_parts};

pub(super) fn all_rules(module: &Module) -> Vec<&Rule> {
    module.policy.iter().map(|rule| &**rule).collect()
}

/// The rules named `entry`, and those that they name in turn.
pub(super) fn rules_behind<'a>(module: &'a Module, entry: &str) -> Vec<&'a Rule> {
    let named = |name: &str| {
        let mut rules = all_rules(module);
        rules.retain(|rule| root_name(head_of(rule)) == Some(name));
        rules
    };
    let mut reached = named(entry);
    let mut names = BTreeSet::from([entry.to_owned()]);
    let mut pending: Vec<_> = reached.iter().flat_map(|rule| rule_parts(rule)).collect();
    pending.extend(module.imports.iter().map(|import| Node::Expr(&import.refr)));
    while let Some(node) = pending.pop() {
        if let Node::Expr(Expr::Call { fcn, .. }) = node {
            pending.push(Node::Expr(fcn));
        }
        let Some(path) = node.expr().and_then(function_name) else {
            pending.extend(node.children());
            continue;
        };
        if path == "data" || path == PACKAGE {
            return all_rules(module);
        }
        let in_package = path.strip_prefix(&format!("{PACKAGE}.")).unwrap_or(&path);
        let name = in_package.split('.').next().unwrap_or_default();
        if names.insert(name.to_owned()) {
            let rules = named(name);
            pending.extend(rules.iter().flat_map(|rule| rule_parts(rule)));
            reached.extend(rules);
        }
    }
    reached
}
