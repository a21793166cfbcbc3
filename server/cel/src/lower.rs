//! Turns the parser's syntax tree into ours, refusing what the server does not declare.

use cel::common::ast::{
    CallExpr, EntryExpr, Expr, IdedExpr, ListExpr, LiteralValue, MapExpr, SelectExpr, SourceInfo, operators,
};

use crate::budget::{Budget, MAX_TREE_DEPTH, MAX_VALUE_DEPTH};
use crate::error::{CompileError, EvalError, Fault};
use crate::library::Function;
use crate::pattern;
use crate::tree::{Access, Comprehension, Fold, Item, Node, OptionalForm, Select};
use crate::value::{Key, Value};

const TYPES: &str = "bool bytes double int list map null_type optional_type string type uint \
    google.protobuf.Duration google.protobuf.Timestamp net.IP net.CIDR";

/// The server converts constants as it compiles, and refuses those that fail.
const CONVERSIONS: [&str; 9] =
    ["bool", "bytes", "double", "duration", "dyn", "int", "string", "timestamp", "uint"];

type Lowered<T = Node> = Result<T, CompileError>;

pub struct Lowering<'a> {
    positions: &'a SourceInfo,
    names: &'a [&'a str],
    variables: &'a [&'a str],
    locals: Vec<&'a str>,
    depth: u16,
    budget: Budget,
}

impl<'a> Lowering<'a> {
    pub fn new(positions: &'a SourceInfo, names: &'a [&'a str], variables: &'a [&'a str]) -> Self {
        Self { positions, names, variables, locals: Vec::new(), depth: 0, budget: Budget::new() }
    }

    pub fn lower(&mut self, at: &'a IdedExpr) -> Lowered {
        if self.depth >= MAX_TREE_DEPTH {
            return Err(self.error(at, "expression is nested too deeply"));
        }
        self.depth += 1;
        let node = match &at.expr {
            Expr::Literal(value) => Ok(Node::Constant(literal(value))),
            Expr::Ident(name) => self.identifier(at, name),
            Expr::Select(select) => self.field(at, select),
            Expr::List(list) => self.list(list),
            Expr::Map(map) => self.map(at, map),
            Expr::Call(call) => self.call(at, call),
            _ => Err(self.error(at, "objects cannot be constructed; use a map")),
        };
        self.depth -= 1;
        node
    }

    fn identifier(&self, at: &IdedExpr, name: &str) -> Lowered {
        let local = self.locals.iter().rposition(|local| *local == name);
        let name = name.trim_start_matches('.');
        if let Some(slot) = local {
            Ok(Node::Local(slot))
        } else if name == "variables" {
            Err(self.error(at, "'variables' can only be used as variables.NAME"))
        } else if self.names.contains(&name) {
            Ok(Node::Name(name.into()))
        } else {
            type_named(name).ok_or_else(|| self.error(at, format!("undeclared reference to '{name}'")))
        }
    }

    fn field(&mut self, at: &IdedExpr, select: &'a SelectExpr) -> Lowered {
        match dotted_name(at).and_then(|name| type_named(&name)) {
            Some(node) => Ok(node),
            None => self.select(at, &select.operand, field_key(select), Access::Required),
        }
    }

    fn select(&mut self, at: &IdedExpr, operand: &'a IdedExpr, key: Node, access: Access) -> Lowered {
        let of_variables = matches!(&operand.expr, Expr::Ident(name) if name == "variables")
            && !self.locals.contains(&"variables");
        let select = match &key {
            Node::Constant(Value::Str(name)) if of_variables => {
                if !self.variables.contains(&&**name) {
                    return Err(self.error(at, format!("undefined variable '{}'", &**name)));
                }
                let value = Node::Variable(name.to_string());
                if access == Access::Required {
                    return Ok(value);
                }
                // A map of just this variable gives has() and .? their usual meaning.
                let entry = (Node::Constant(Value::Str(name.clone())), Item { value, optional: false });
                Select { operand: Node::Map(vec![entry]), key, access }
            }
            _ => Select { operand: self.lower(operand)?, key, access },
        };
        Ok(Node::Select(Box::new(select)))
    }

    fn list(&mut self, list: &'a ListExpr) -> Lowered {
        let mut items = Vec::new();
        for (index, element) in list.elements.iter().enumerate() {
            let optional = list.optional_indices.binary_search(&index).is_ok();
            items.push(Item { value: self.lower(element)?, optional });
        }
        let constants: Option<_> = items.iter().map(constant).collect();
        Ok(constants.map_or(Node::List(items), |values| Node::Constant(Value::list(values))))
    }

    fn map(&mut self, at: &IdedExpr, map: &'a MapExpr) -> Lowered {
        let mut entries = Vec::new();
        for entry in &map.entries {
            let EntryExpr::MapEntry(entry) = &entry.expr else {
                return Err(self.error(at, "expected a map entry"));
            };
            let key = self.lower(&entry.key)?;
            entries.push((key, Item { value: self.lower(&entry.value)?, optional: entry.optional }));
        }
        let constants: Option<_> = entries
            .iter()
            .map(|(key, item)| {
                let Node::Constant(key) = key else { return None };
                Some((Key::of(key).ok()?, (key.clone(), constant(item)?)))
            })
            .collect();
        Ok(constants.map_or(Node::Map(entries), |entries| Node::Constant(Value::map(entries))))
    }

    fn call(&mut self, at: &IdedExpr, call: &'a CallExpr) -> Lowered {
        let name = call.func_name.trim_start_matches('.');
        if let Some(target) = &call.target {
            return self.method(at, name, target, &call.args);
        }
        match (name, call.args.as_slice()) {
            ("has", [argument]) => match &argument.expr {
                Expr::Select(select) => self.select(at, &select.operand, field_key(select), Access::Test),
                _ => Err(self.error(argument, "invalid argument to has() macro")),
            },
            (operators::LOGICAL_AND | operators::LOGICAL_OR, [a, b]) => {
                Ok(Node::Logic(name == operators::LOGICAL_OR, Box::new([self.lower(a)?, self.lower(b)?])))
            }
            (operators::CONDITIONAL, [test, a, b]) => {
                Ok(Node::Conditional(Box::new([self.lower(test)?, self.lower(a)?, self.lower(b)?])))
            }
            (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, [operand, key]) => {
                let access = if name == operators::INDEX { Access::Required } else { Access::Optional };
                let key = self.lower(key)?;
                self.select(at, operand, key, access)
            }
            (_, args) => self.function(at, name, None, args),
        }
    }

    fn method(&mut self, at: &IdedExpr, name: &str, target: &'a IdedExpr, args: &'a [IdedExpr]) -> Lowered {
        if let Expr::Ident(namespace) = &target.expr {
            let qualified = format!("{namespace}.{name}");
            if Function::is_declared(&qualified) {
                return self.function(at, &qualified, None, args);
            }
        }
        let (form, bound, body) = match (name, args) {
            ("or", [other]) => (OptionalForm::Or, None, other),
            ("orValue", [other]) => (OptionalForm::OrValue, None, other),
            ("optMap", [variable, body]) => (OptionalForm::Map, Some(variable), body),
            ("optFlatMap", [variable, body]) => (OptionalForm::FlatMap, Some(variable), body),
            _ => {
                return match fold_named(name, args.len()) {
                    Some((fold, variables)) => self.comprehension(at, fold, target, args.split_at(variables)),
                    None => self.function(at, name, Some(target), args),
                };
            }
        };
        let pair = [self.lower(target)?, self.with_locals(bound.map_or(&[], std::slice::from_ref), body)?];
        Ok(Node::Optional(form, Box::new(pair)))
    }

    fn comprehension(
        &mut self,
        at: &IdedExpr,
        fold: Fold,
        range: &'a IdedExpr,
        (variables, rest): (&'a [IdedExpr], &'a [IdedExpr]),
    ) -> Lowered {
        let Some((body, filter)) = rest.split_last() else { return Err(self.error(at, "missing argument")) };
        Ok(Node::Comprehension(Box::new(Comprehension {
            fold,
            range: self.lower(range)?,
            two_variables: variables.len() == 2,
            filter: filter.first().map(|filter| self.with_locals(variables, filter)).transpose()?,
            body: self.with_locals(variables, body)?,
        })))
    }

    fn with_locals(&mut self, variables: &'a [IdedExpr], body: &'a IdedExpr) -> Lowered {
        let outer = self.locals.len();
        for variable in variables {
            let Expr::Ident(name) = &variable.expr else {
                return Err(self.error(variable, "argument must be a simple name"));
            };
            if self.locals.iter().skip(outer).any(|local| local == name) {
                return Err(self.error(variable, format!("duplicate variable name: {name}")));
            }
            self.locals.push(name);
        }
        let body = self.lower(body);
        self.locals.truncate(outer);
        body
    }

    fn function(
        &mut self,
        at: &IdedExpr,
        name: &str,
        target: Option<&'a IdedExpr>,
        args: &'a [IdedExpr],
    ) -> Lowered {
        let nodes = target.into_iter().chain(args).map(|arg| self.lower(arg)).collect::<Lowered<Vec<_>>>()?;
        let Some(function) = Function::find(name, target.is_some(), args.len()) else {
            let message = if Function::is_declared(name) {
                format!("found no matching overload for '{name}' with {} argument(s)", args.len())
            } else {
                format!("undeclared reference to '{name}'")
            };
            return Err(self.error(at, message));
        };
        let refuse =
            |fault: Fault| self.error(at, format!("invalid {name} argument: {}", EvalError::from(fault)));
        match nodes.as_slice() {
            [_, Node::Constant(Value::Str(source)), ..] if function.takes_pattern() => {
                Ok(Node::Search(function, pattern::compile(&self.budget, source).map_err(refuse)?, nodes))
            }
            [Node::Constant(value)] if CONVERSIONS.contains(&name) => {
                function.call(&self.budget, std::slice::from_ref(value)).map(Node::Constant).map_err(refuse)
            }
            _ => Ok(Node::Call(function, nodes)),
        }
    }

    fn error(&self, at: &IdedExpr, message: impl Into<String>) -> CompileError {
        let offset = self.positions.offset_for(at.id).map_or(0, |(start, _)| start as usize);
        let before = self.positions.source.char_indices().take_while(|(index, _)| *index < offset);
        let (line, column) = before.fold(
            (1, 1),
            |(line, column), (_, c)| if c == '\n' { (line + 1, 1) } else { (line, column + 1) },
        );
        CompileError { line, column, message: message.into() }
    }
}

/// The comprehension that a method is, and how many variables it binds.
fn fold_named(name: &str, args: usize) -> Option<(Fold, usize)> {
    Some(match (name, args) {
        ("all", 2 | 3) => (Fold::All, args - 1),
        ("exists", 2 | 3) => (Fold::Exists, args - 1),
        ("exists_one", 2 | 3) | ("existsOne", 3) => (Fold::ExistsOne, args - 1),
        ("filter", 2) => (Fold::Filter, 1),
        ("map", 2 | 3) => (Fold::List, 1),
        ("transformList", 3 | 4) => (Fold::List, 2),
        ("transformMap", 3 | 4) => (Fold::Map, 2),
        ("transformMapEntry", 3 | 4) => (Fold::MapEntries, 2),
        _ => return None,
    })
}

fn literal(value: &LiteralValue) -> Value<'static> {
    match value {
        LiteralValue::Null => Value::Null,
        LiteralValue::Boolean(value) => Value::Bool(*value.inner()),
        LiteralValue::Int(n) => Value::Int(*n.inner()),
        LiteralValue::UInt(n) => Value::Uint(*n.inner()),
        LiteralValue::Double(n) => Value::Double(*n.inner()),
        LiteralValue::String(text) => Value::string(text.inner()),
        LiteralValue::Bytes(bytes) => Value::Bytes(bytes.inner().into()),
    }
}

fn constant(item: &Item) -> Option<Value<'static>> {
    match &item.value {
        Node::Constant(value) if !item.optional && value.depth() < MAX_VALUE_DEPTH => Some(value.clone()),
        _ => None,
    }
}

fn field_key(select: &SelectExpr) -> Node {
    Node::Constant(Value::string(select.field.as_str()))
}

fn dotted_name(at: &IdedExpr) -> Option<String> {
    match &at.expr {
        Expr::Ident(name) => Some(name.clone()),
        Expr::Select(select) => Some(dotted_name(&select.operand)? + "." + &select.field),
        _ => None,
    }
}

fn type_named(name: &str) -> Option<Node> {
    TYPES.split_whitespace().find(|known| *known == name).map(|name| Node::Constant(Value::Type(name)))
}
