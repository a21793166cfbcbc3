//! Walks the syntax tree of a Rego module.

use std::ops::Range;

use regorus::unstable::{Expr, Literal, LiteralStmt, Module, Query, Rule, RuleHead, Span};

#[derive(Clone, Copy)]
pub(super) enum Node<'a> {
    Query(&'a Query),
    Expr(&'a Expr),
}

/// The bodies of the module's rules, and the expressions in their heads.
pub(super) fn roots(module: &Module) -> Vec<Node<'_>> {
    module.policy.iter().flat_map(|rule| rule_parts(rule)).collect()
}

pub(super) fn rule_parts(rule: &Rule) -> Vec<Node<'_>> {
    let mut nodes = Vec::new();
    let Rule::Spec { head, bodies, .. } = rule else { return nodes };
    match head {
        RuleHead::Compr { refr, assign, .. } | RuleHead::Func { refr, assign, .. } => {
            nodes.push(Node::Expr(refr));
            nodes.extend(assign.iter().map(|assign| Node::Expr(&assign.value)));
        }
        RuleHead::Set { refr, key, .. } => {
            nodes.push(Node::Expr(refr));
            nodes.extend(key.iter().map(|key| Node::Expr(key)));
        }
    }
    for body in bodies {
        nodes.extend(body.assign.iter().map(|assign| Node::Expr(&assign.value)));
        nodes.push(Node::Query(&body.query));
    }
    nodes
}

/// The reference in a rule's head, such as `deny` or `limits.cpu`.
pub(super) fn head_of(rule: &Rule) -> &Expr {
    match rule {
        Rule::Default { refr, .. } => refr,
        Rule::Spec { head, .. } => match head {
            RuleHead::Compr { refr, .. } | RuleHead::Func { refr, .. } | RuleHead::Set { refr, .. } => refr,
        },
    }
}

/// The name with which a reference begins.
pub(super) fn root_name(reference: &Expr) -> Option<&str> {
    match reference {
        Expr::Var { span, .. } => Some(span.text()),
        Expr::RefDot { refr, .. } | Expr::RefBrack { refr, .. } => root_name(refr),
        _ => None,
    }
}

/// The variables in a function's parameters.
pub(super) fn parameters(rule: &Rule) -> Vec<&str> {
    let Rule::Spec { head: RuleHead::Func { args, .. }, .. } = rule else { return Vec::new() };
    args.iter().flat_map(|parameter| variables(parameter)).collect()
}

/// The variables in an expression, outside its comprehensions.
pub(super) fn variables(expr: &Expr) -> Vec<&str> {
    match expr {
        Expr::Var { span, .. } => vec![span.text()],
        _ => subexpressions(expr).into_iter().flat_map(variables).collect(),
    }
}

/// The direct parts of an expression. A comprehension is a scope of its own, and has none.
pub(super) fn subexpressions(expr: &Expr) -> Vec<&Expr> {
    if Node::Expr(expr).query().is_some() {
        return Vec::new();
    }
    expression_parts(expr).into_iter().filter_map(Node::expr).collect()
}

impl<'a> Node<'a> {
    pub(super) fn expr(self) -> Option<&'a Expr> {
        match self {
            Self::Expr(expr) => Some(expr),
            Self::Query(_) => None,
        }
    }

    /// The query whose variables are in scope in this node, if the node is a body or a comprehension.
    pub(super) fn query(self) -> Option<&'a Query> {
        match self {
            Self::Query(query) => Some(query),
            Self::Expr(
                Expr::ArrayCompr { query, .. }
                | Expr::SetCompr { query, .. }
                | Expr::ObjectCompr { query, .. },
            ) => Some(query),
            Self::Expr(_) => None,
        }
    }

    pub(super) fn children(self) -> Vec<Self> {
        match self {
            Self::Query(query) => query.stmts.iter().flat_map(statement_parts).collect(),
            Self::Expr(expr) => expression_parts(expr),
        }
    }
}

pub(super) fn statement_parts(statement: &LiteralStmt) -> Vec<Node<'_>> {
    let mut parts = match &statement.literal {
        Literal::SomeVars { .. } => Vec::new(),
        Literal::SomeIn { key, value, collection, .. } => {
            key.iter().chain([value, collection]).map(|part| Node::Expr(part)).collect()
        }
        Literal::Expr { expr, .. } | Literal::NotExpr { expr, .. } => vec![Node::Expr(expr)],
        Literal::Every { domain, query, .. } => vec![Node::Expr(domain), Node::Query(query)],
    };
    parts.extend(statement.with_mods.iter().map(|with| Node::Expr(&with.r#as)));
    parts
}

fn expression_parts(expr: &Expr) -> Vec<Node<'_>> {
    match expr {
        Expr::Array { items, .. } | Expr::Set { items, .. } | Expr::Call { params: items, .. } => {
            items.iter().map(|item| Node::Expr(item)).collect()
        }
        Expr::Object { fields, .. } => {
            fields.iter().flat_map(|(_, key, value)| [Node::Expr(key), Node::Expr(value)]).collect()
        }
        Expr::ArrayCompr { term, query, .. } | Expr::SetCompr { term, query, .. } => {
            vec![Node::Expr(term), Node::Query(query)]
        }
        Expr::ObjectCompr { key, value, query, .. } => {
            vec![Node::Expr(key), Node::Expr(value), Node::Query(query)]
        }
        Expr::UnaryExpr { expr: inner, .. } | Expr::RefDot { refr: inner, .. } => vec![Node::Expr(inner)],
        Expr::RefBrack { refr: lhs, index: rhs, .. }
        | Expr::BinExpr { lhs, rhs, .. }
        | Expr::BoolExpr { lhs, rhs, .. }
        | Expr::ArithExpr { lhs, rhs, .. }
        | Expr::AssignExpr { lhs, rhs, .. } => vec![Node::Expr(lhs), Node::Expr(rhs)],
        Expr::Membership { key, value, collection, .. } => {
            key.iter().chain([value, collection]).map(|part| Node::Expr(part)).collect()
        }
        _ => Vec::new(),
    }
}

/// The name of a called function, such as `regex.match`.
pub(super) fn function_name(function: &Expr) -> Option<String> {
    match function {
        Expr::Var { span, .. } => Some(span.text().to_owned()),
        Expr::RefDot { refr, field, .. } => Some(format!("{}.{}", function_name(refr)?, field.0.text())),
        _ => None,
    }
}

/// The text that a span stands for. One that begins or ends with a string leaves out that string's quote.
pub(super) fn extent(text: &str, span: &Span) -> Range<usize> {
    const QUOTES: [char; 2] = ['"', '`'];
    let start = span.start as usize;
    let end = span.end as usize;
    let follows_quote = text.get(..start).is_some_and(|before| before.ends_with(QUOTES));
    let precedes_quote = text.get(end..).is_some_and(|after| after.starts_with(QUOTES));
    start - usize::from(follows_quote)..end + usize::from(precedes_quote)
}
