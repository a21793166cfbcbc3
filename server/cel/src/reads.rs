//! Finds out from the tree whether an expression can read an identifier, or one of its fields.

use crate::tree::Node;
use crate::value::Value;

pub struct Read<'a> {
    pub name: &'a str,
    pub field: Option<&'a str>,
}

impl Read<'_> {
    pub fn within(&self, node: &Node) -> bool {
        match node {
            _ if self.misses_field(node) => false,
            Node::Constant(_) | Node::Local(_) => false,
            Node::Name(name) => name == self.name,
            Node::Variable(name) => self.name == "variables" && self.field.is_none_or(|field| field == name),
            Node::Select(select) => self.any([&select.operand, &select.key]),
            Node::List(items) => self.any(items.iter().map(|item| &item.value)),
            Node::Map(entries) => self.any(entries.iter().flat_map(|(key, item)| [key, &item.value])),
            Node::Call(_, args) | Node::Search(_, _, args) => self.any(args),
            Node::Logic(_, pair) | Node::Optional(_, pair) => self.any(pair.iter()),
            Node::Conditional(parts) => self.any(parts.iter()),
            Node::Comprehension(each) => self.any([&each.range, &each.body].into_iter().chain(&each.filter)),
        }
    }

    fn any<'n>(&self, nodes: impl IntoIterator<Item = &'n Node>) -> bool {
        nodes.into_iter().any(|node| self.within(node))
    }

    /// Whether the node takes another field of an identifier, or only compares one with null.
    fn misses_field(&self, node: &Node) -> bool {
        let Some(field) = self.field else { return false };
        match node {
            Node::Select(select) => matches!(
                (&select.operand, &select.key),
                (Node::Name(_), Node::Constant(Value::Str(key))) if &**key != field
            ),
            Node::Call(function, args) if matches!(function.name, "_==_" | "_!=_") => matches!(
                args.as_slice(),
                [Node::Name(_), Node::Constant(Value::Null)] | [Node::Constant(Value::Null), Node::Name(_)]
            ),
            _ => false,
        }
    }
}
