//! OPA does not compile a rule that plainly gives a function the wrong type, as in `upper(1)`.
//! Such a rule would otherwise be undefined here, and its negation would pass.

use std::collections::HashMap;

use regorus::unstable::{AssignOp, BoolOp, Expr, Literal, Module, Query};

use super::builtins::{self, Builtin, Type};
use super::operators::operation;
use super::syntax::{Node, function_name, roots};

/// What is known at one place in a rule.
struct Scope<'a> {
    /// Tells whether the module has a rule of some name, which then hides a built-in function.
    is_declared: &'a dyn Fn(&str) -> bool,
    variables: HashMap<&'a str, Type>,
}

pub(super) fn check(module: &Module, is_declared: &dyn Fn(&str) -> bool) -> Result<(), String> {
    let scope = Scope { is_declared, variables: HashMap::new() };
    roots(module).into_iter().try_for_each(|root| scope.check(root))
}

impl<'a> Scope<'a> {
    fn check(&self, node: Node<'a>) -> Result<(), String> {
        let inner = match node {
            Node::Query(query) => Some(self.enter(query)),
            Node::Expr(Expr::ArrayCompr { query, .. } | Expr::SetCompr { query, .. }) => {
                Some(self.enter(query))
            }
            Node::Expr(Expr::ObjectCompr { query, .. }) => Some(self.enter(query)),
            Node::Expr(expr) => {
                self.check_expression(expr)
                    .map_err(|cause| format!("on line {}, {cause}", expr.span().line))?;
                None
            }
        };
        let scope = inner.as_ref().unwrap_or(self);
        node.children().into_iter().try_for_each(|child| scope.check(child))
    }

    /// A query may declare an outer name anew, so only its own assignments count in it.
    fn enter(&self, query: &'a Query) -> Self {
        let mut scope = Self { is_declared: self.is_declared, variables: HashMap::new() };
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
            Expr::Var { span, .. } => self.variables.get(span.text()).copied().unwrap_or(Type::ANY),
            _ => self.call(expr).map_or(Type::ANY, |(builtin, _)| builtin.result),
        }
    }
}
