//! Walks the tree. Each kind of node has its own function, which keeps stack frames small.

use regex::Regex;

use crate::budget::{MAX_EVALUATION_DEPTH, MAX_VALUE_DEPTH};
use crate::error::{Fault, Outcome, fail};
use crate::library::{Function, search};
use crate::scope::Scope;
use crate::select::select;
use crate::tree::{Access, Item, Node, OptionalForm, Select};
use crate::value::{Entries, Key, Value};

/// One run of one expression.
pub struct Evaluation<'s, 'a> {
    pub scope: &'s Scope<'a>,
    pub locals: Vec<Value<'a>>,
}

impl<'s, 'a> Evaluation<'s, 'a> {
    pub fn new(scope: &'s Scope<'a>) -> Self {
        Self { scope, locals: Vec::new() }
    }

    pub fn value(&mut self, node: &Node) -> Outcome<Value<'a>> {
        let depth = self.enter(node)?;
        let outcome = match node {
            Node::Constant(value) => Ok(value.clone()),
            Node::Name(name) => self.scope.named(name),
            Node::Variable(name) => self.scope.variable(name),
            Node::Local(slot) => self.locals.get(*slot).cloned().ok_or(Fault::NoOverload),
            Node::Select(select) => self.select(select),
            Node::List(items) => self.list(items),
            Node::Map(entries) => self.map(entries),
            Node::Call(function, args) => self.call(function, None, args),
            Node::Search(function, regex, args) => self.call(function, Some(regex), args),
            Node::Logic(decisive, pair) => self.logic(*decisive, pair),
            Node::Conditional(parts) => self.conditional(parts),
            Node::Optional(form, pair) => self.optional(*form, pair),
            Node::Comprehension(each) => self.comprehension(each),
        };
        self.scope.depth.set(depth);
        match &outcome {
            Ok(value) if value.depth() > MAX_VALUE_DEPTH => fail("value is nested too deeply"),
            _ => outcome,
        }
    }

    pub fn truth(&mut self, node: &Node) -> Outcome<bool> {
        match self.value(node)? {
            Value::Bool(value) => Ok(value),
            _ => Err(Fault::NoOverload),
        }
    }

    /// Pays for a node, and returns the depth to go back to.
    fn enter(&self, node: &Node) -> Outcome<usize> {
        match node {
            // These are free on the server.
            Node::Constant(_) | Node::Logic(..) | Node::Conditional(_) => self.scope.budget.charge(1)?,
            Node::Select(select) if select.access == Access::Test => self.scope.budget.charge(1)?,
            _ => self.scope.budget.step()?,
        }
        if self.scope.depth.get() >= MAX_EVALUATION_DEPTH {
            return fail("expression and its variables are nested too deeply");
        }
        Ok(self.scope.depth.replace(self.scope.depth.get() + 1))
    }

    fn select(&mut self, node: &Select) -> Outcome<Value<'a>> {
        let operand = self.value(&node.operand)?;
        // The key is not evaluated once an optional chain has come up empty.
        let key = if matches!(operand, Value::Optional(None)) { Value::Null } else { self.value(&node.key)? };
        self.scope.budget.skim(key.byte_len())?;
        select(&operand, &key, node.access)
    }

    fn item(&mut self, item: &Item) -> Outcome<Option<Value<'a>>> {
        self.scope.budget.items(1)?;
        match (self.value(&item.value)?, item.optional) {
            (value, false) => Ok(Some(value)),
            (Value::Optional(value), true) => Ok(value.as_deref().cloned()),
            (_, true) => fail("cannot initialize an optional entry from a value that is not optional"),
        }
    }

    fn list(&mut self, items: &[Item]) -> Outcome<Value<'a>> {
        let mut values = Vec::with_capacity(items.len());
        for item in items {
            values.extend(self.item(item)?);
        }
        Ok(Value::list(values))
    }

    fn map(&mut self, entries: &[(Node, Item)]) -> Outcome<Value<'a>> {
        // A map's first allocation has room for many entries.
        self.scope.budget.items(40)?;
        let mut map = Entries::new();
        for (key, item) in entries {
            let key = self.value(key)?;
            self.scope.budget.text(key.byte_len())?;
            match self.item(item)? {
                Some(value) => map.insert(Key::of(&key)?, (key, value)),
                None => map.remove(&Key::of(&key)?),
            };
        }
        Ok(Value::map(map))
    }

    fn call(&mut self, function: &Function, regex: Option<&Regex>, args: &[Node]) -> Outcome<Value<'a>> {
        let mut values = Vec::with_capacity(args.len());
        for arg in args {
            values.push(self.value(arg)?);
        }
        let Scope { budget, patterns, .. } = self.scope;
        match (regex, values.get(1)) {
            (Some(regex), _) => search(budget, function.name, regex, &values),
            (None, Some(Value::Str(source))) if function.takes_pattern() => {
                search(budget, function.name, &*patterns.get(budget, source)?, &values)
            }
            _ => function.call(budget, &values),
        }
    }

    fn logic(&mut self, decisive: bool, pair: &[Node; 2]) -> Outcome<Value<'a>> {
        let mut verdict = Verdict::new(decisive);
        for node in pair {
            if verdict.is_settled_by(self.truth(node)) {
                break;
            }
        }
        verdict.finish()
    }

    fn conditional(&mut self, [test, yes, no]: &[Node; 3]) -> Outcome<Value<'a>> {
        let branch = if self.truth(test)? { yes } else { no };
        self.value(branch)
    }

    fn optional(&mut self, form: OptionalForm, [target, other]: &[Node; 2]) -> Outcome<Value<'a>> {
        use OptionalForm::{FlatMap, Map, Or, OrValue};
        match (form, self.value(target)?) {
            (Or | OrValue, Value::Optional(None)) => self.value(other),
            (OrValue, Value::Optional(Some(value))) => Ok((*value).clone()),
            // The server lets a value that is not optional through as well.
            (Or | OrValue, value) | (Map | FlatMap, value @ Value::Optional(None)) => Ok(value),
            (Map | FlatMap, Value::Optional(Some(value))) => {
                self.locals.push((*value).clone());
                let result = self.value(other);
                self.locals.pop();
                if matches!(form, Map) { result.map(|value| Value::optional(Some(value))) } else { result }
            }
            _ => Err(Fault::NoOverload),
        }
    }
}

/// The result so far of `&&`, `||`, `all` or `exists`, where one decisive term absorbs any error.
pub struct Verdict {
    decisive: bool,
    so_far: Outcome<bool>,
}

impl Verdict {
    pub fn new(decisive: bool) -> Self {
        Self { decisive, so_far: Ok(!decisive) }
    }

    pub fn is_settled_by(&mut self, term: Outcome<bool>) -> bool {
        let settled = match &term {
            Ok(value) => *value == self.decisive,
            Err(fault) => matches!(fault, Fault::OverBudget),
        };
        if settled || self.so_far.is_ok() {
            self.so_far = term;
        }
        settled
    }

    pub fn finish<'a>(self) -> Outcome<Value<'a>> {
        self.so_far.map(Value::Bool)
    }
}
