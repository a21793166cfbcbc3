//! OPA does not compile a rule that plainly gives a function the wrong type, as in `upper(1)`.
//! Such a rule would otherwise be undefined here, and its negation would pass.

use std::collections::HashMap;

use regorus::unstable::{AssignOp, BoolOp, Expr, Literal, Module, Query, Rule, RuleHead};

use super::builtins::{self, Builtin, Type};
use super::operators::operation;
use super::syntax::{Node, function_name, head_of, parameters, root_name, rule_parts, variables};

/// The type of a rule is followed through this many other rules.
const MAX_HOPS: usize = 8;

type Types<'a> = HashMap<&'a str, Type>;

/// What is known at one place in a rule.
struct Scope<'a> {
    /// Tells whether the module has a rule of some name, which then hides a built-in function.
    is_declared: &'a dyn Fn(&str) -> bool,
    /// The values of the module's rules and functions, without those that a variable hides.
    rules: Types<'a>,
    variables: Types<'a>,
}

/// Checks these rules of the module.
pub(super) fn check(
    module: &Module,
    rules: &[&Rule],
    is_declared: &dyn Fn(&str) -> bool,
) -> Result<(), String> {
    let mut known = Types::new();
    for _ in 0..MAX_HOPS {
        let mut found = Types::new();
        for rule in &module.policy {
            let Some(name) = root_name(head_of(rule)) else { continue };
            let value = Scope::of(rule, &known, is_declared).value_of(rule);
            found.entry(name).and_modify(|other| *other = other.or(value)).or_insert(value);
        }
        known = found;
    }
    for rule in rules {
        let scope = Scope::of(rule, &known, is_declared);
        rule_parts(rule).into_iter().try_for_each(|part| scope.check(part))?;
    }
    Ok(())
}

/// The variables that a rule declares, at any depth.
fn declared_in(rule: &Rule) -> Vec<&str> {
    let mut names = parameters(rule);
    let mut pending = rule_parts(rule);
    while let Some(node) = pending.pop() {
        pending.extend(node.children());
        if let Node::Expr(Expr::AssignExpr { op: AssignOp::ColEq, lhs, .. }) = node {
            names.extend(variables(lhs));
        }
        let Node::Query(query) = node else { continue };
        for statement in &query.stmts {
            match &statement.literal {
                Literal::SomeVars { vars, .. } => names.extend(vars.iter().map(|name| name.text())),
                Literal::SomeIn { key, value, .. } => {
                    names.extend(key.iter().chain([value]).flat_map(|pattern| variables(pattern)));
                }
                Literal::Every { key, value, .. } => {
                    names.extend(key.iter().chain([value]).map(|name| name.text()));
                }
                _ => {}
            }
        }
    }
    names
}

impl<'a> Scope<'a> {
    fn of(rule: &Rule, known: &Types<'a>, is_declared: &'a dyn Fn(&str) -> bool) -> Self {
        let mut rules = known.clone();
        for name in declared_in(rule) {
            rules.remove(name);
        }
        Self { is_declared, rules, variables: Types::new() }
    }

    /// The type of what one definition of a rule or a function gives.
    fn value_of(&self, rule: &'a Rule) -> Type {
        if !matches!(head_of(rule), Expr::Var { .. }) {
            return Type::ANY;
        }
        let (assign, bodies) = match rule {
            Rule::Default { value, .. } => return self.infer(value),
            Rule::Spec { head: RuleHead::Set { key: Some(_), .. }, .. } => return Type::SET,
            Rule::Spec { head: RuleHead::Set { .. }, .. } => return Type::ANY,
            Rule::Spec {
                head: RuleHead::Compr { assign, .. } | RuleHead::Func { assign, .. },
                bodies,
                ..
            } => (assign.as_ref(), bodies),
        };
        let values = bodies.iter().map(|body| {
            let assign = body.assign.as_ref().or(assign.filter(|_| !body.is_else));
            assign.map_or(Type::BOOLEAN, |assign| self.enter(&body.query).infer(&assign.value))
        });
        values
            .reduce(Type::or)
            .unwrap_or_else(|| assign.map_or(Type::BOOLEAN, |assign| self.infer(&assign.value)))
    }

    fn check(&self, node: Node<'a>) -> Result<(), String> {
        let inner = node.query().map(|query| self.enter(query));
        let scope = inner.as_ref().unwrap_or(self);
        match node {
            Node::Expr(expr) => self
                .check_expression(expr)
                .map_err(|cause| format!("on line {}, {cause}", expr.span().line))?,
            Node::Query(query) => scope.check_iterations(query)?,
        }
        node.children().into_iter().try_for_each(|child| scope.check(child))
    }

    /// A query may declare an outer name anew, so only its own assignments count in it.
    fn enter(&self, query: &'a Query) -> Self {
        let mut scope =
            Self { is_declared: self.is_declared, rules: self.rules.clone(), variables: Types::new() };
        for statement in &query.stmts {
            if let Literal::Expr { expr, .. } = &statement.literal
                && let Expr::AssignExpr { op: AssignOp::ColEq, lhs, rhs, .. } = &**expr
                && let Expr::Var { span, .. } = &**lhs
                && span.text() != "_"
            {
                scope.variables.insert(span.text(), scope.infer(rhs));
            }
        }
        scope
    }

    fn check_iterations(&self, query: &Query) -> Result<(), String> {
        for statement in &query.stmts {
            if let Literal::SomeIn { span, collection, .. } = &statement.literal
                && !self.infer(collection).overlaps(Type::ARRAY.or(Type::SET).or(Type::OBJECT))
            {
                return Err(format!("on line {}, `some` cannot iterate; give it a collection", span.line));
            }
        }
        Ok(())
    }

    fn check_expression(&self, expr: &Expr) -> Result<(), String> {
        if let Expr::BoolExpr { op: BoolOp::Eq, lhs, rhs, .. }
        | Expr::AssignExpr { op: AssignOp::Eq, lhs, rhs, .. } = expr
            && !self.infer(lhs).overlaps(self.infer(rhs))
        {
            return Err("the two sides have different types; convert one of them".to_owned());
        }
        let Some((builtin, arguments)) = self.call(expr) else { return Ok(()) };
        let name = builtin.shown_name();
        // One more argument receives the result.
        if ![builtin.parameters.len(), builtin.parameters.len() + 1].contains(&arguments.len()) {
            return Err(format!(
                "{name} has the wrong number of arguments; give it {}",
                builtin.parameters.len()
            ));
        }
        for (number, (wanted, argument)) in (1..).zip(builtin.parameters.iter().zip(arguments)) {
            let items = match argument {
                Expr::Array { items, .. } | Expr::Set { items, .. } => items.as_slice(),
                _ => &[],
            };
            let items_fit = items.iter().all(|item| wanted.items().overlaps(self.infer(item)));
            if !wanted.overlaps(self.infer(argument)) || !items_fit {
                return Err(format!("argument {number} of {name} has the wrong type; convert it"));
            }
        }
        Ok(())
    }

    fn call<'e>(&self, expr: &'e Expr) -> Option<(&'static Builtin, Vec<&'e Expr>)> {
        if let Some((name, operands)) = operation(expr) {
            return Some((builtins::find(name)?, operands.to_vec()));
        }
        let Expr::Call { fcn, params, .. } = expr else { return None };
        let name = function_name(fcn).filter(|name| !(self.is_declared)(name))?;
        Some((builtins::find(&name)?, params.iter().map(|argument| &**argument).collect()))
    }

    fn infer(&self, expr: &Expr) -> Type {
        match expr {
            Expr::Null { .. } => Type::NULL,
            Expr::Bool { .. } | Expr::BoolExpr { .. } | Expr::Membership { .. } => Type::BOOLEAN,
            Expr::Number { .. } => Type::NUMBER,
            Expr::String { .. } | Expr::RawString { .. } => Type::STRING,
            Expr::Array { .. } | Expr::ArrayCompr { .. } => Type::ARRAY,
            Expr::Set { .. } | Expr::SetCompr { .. } => Type::SET,
            Expr::Object { .. } | Expr::ObjectCompr { .. } => Type::OBJECT,
            Expr::Var { span, .. } => {
                let name = span.text();
                self.variables.get(name).or(self.rules.get(name)).copied().unwrap_or(Type::ANY)
            }
            Expr::Call { fcn, .. } if self.call(expr).is_none() => {
                let result = function_name(fcn).and_then(|name| self.rules.get(name.as_str()).copied());
                result.unwrap_or(Type::ANY)
            }
            _ => self.call(expr).map_or(Type::ANY, |(builtin, _)| builtin.result),
        }
    }
}
