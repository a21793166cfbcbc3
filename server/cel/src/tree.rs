//! A compiled expression: names are resolved, and macros are nodes of their own.

use regex::Regex;

use crate::library::Function;
use crate::value::Value;

#[derive(Debug)]
pub enum Node {
    Constant(Value<'static>),
    /// An identifier that the caller supplies.
    Name(String),
    /// `variables.NAME`.
    Variable(String),
    /// A comprehension variable, counted from the outermost.
    Local(usize),
    Select(Box<Select>),
    List(Vec<Item>),
    Map(Vec<(Node, Item)>),
    Call(Function, Vec<Node>),
    /// A call of a regex function whose pattern is constant.
    Search(Function, Regex, Vec<Node>),
    /// `||` if the value that decides is true, `&&` if it is false.
    Logic(bool, Box<[Node; 2]>),
    Conditional(Box<[Node; 3]>),
    Optional(OptionalForm, Box<[Node; 2]>),
    Comprehension(Box<Comprehension>),
}

/// A field or an index.
#[derive(Debug)]
pub struct Select {
    pub operand: Node,
    pub key: Node,
    pub access: Access,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Access {
    Required,
    Optional,
    /// `has()`.
    Test,
}

/// A value in a list or map literal, which `?` makes optional.
#[derive(Debug)]
pub struct Item {
    pub value: Node,
    pub optional: bool,
}

/// The methods of an optional that may leave their argument unevaluated.
#[derive(Debug, Clone, Copy)]
pub enum OptionalForm {
    Or,
    OrValue,
    Map,
    FlatMap,
}

#[derive(Debug)]
pub struct Comprehension {
    pub fold: Fold,
    pub range: Node,
    pub two_variables: bool,
    pub filter: Option<Node>,
    pub body: Node,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fold {
    All,
    Exists,
    ExistsOne,
    Filter,
    List,
    Map,
    MapEntries,
}
