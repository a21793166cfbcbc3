//! The functions of the server's base environment, found by name and number of arguments.

mod authorizer;
mod convert;
mod duration;
mod formats;
mod lists;
mod network;
mod operators;
mod optionals;
mod printf;
mod quantity;
mod search;
mod semver;
mod strings;
mod timestamp;
mod url;

pub use convert::to_text;
pub use formats::NamedFormat;
pub use network::Cidr;
pub use quantity::Quantity;
pub use search::search;
pub use semver::Semver;
pub use timestamp::Timestamp;
pub use url::Url;

use crate::budget::Budget;
use crate::error::{Fault, Outcome};
use crate::value::Value;

/// Takes a function's name and its arguments, of which a method's receiver is the first.
type Call = for<'a> fn(&Budget, &str, &[Value<'a>]) -> Outcome<Value<'a>>;

struct Library {
    /// `name/2` is a function of two arguments, and `.name/01` a method of none or one.
    signatures: &'static str,
    call: Call,
}

const LIBRARIES: [Library; 15] = [
    operators::LIBRARY,
    convert::LIBRARY,
    strings::LIBRARY,
    printf::LIBRARY,
    search::LIBRARY,
    lists::LIBRARY,
    optionals::LIBRARY,
    duration::LIBRARY,
    timestamp::LIBRARY,
    url::LIBRARY,
    network::LIBRARY,
    quantity::LIBRARY,
    semver::LIBRARY,
    formats::LIBRARY,
    authorizer::LIBRARY,
];

struct Signature {
    name: &'static str,
    method: bool,
    arities: &'static str,
    call: Call,
}

fn signatures(name: &str) -> impl Iterator<Item = Signature> {
    LIBRARIES.iter().flat_map(move |library| {
        library.signatures.split_whitespace().filter_map(move |signature| {
            let (declared, arities) = signature.trim_start_matches('.').rsplit_once('/')?;
            let method = signature.starts_with('.');
            (declared == name).then_some(Signature { name: declared, method, arities, call: library.call })
        })
    })
}

/// A name, with every library that has an overload of it.
#[derive(Debug)]
pub struct Function {
    pub name: &'static str,
    overloads: Vec<Call>,
}

impl Function {
    pub fn is_declared(name: &str) -> bool {
        signatures(name).next().is_some()
    }

    pub fn find(name: &str, method: bool, arguments: usize) -> Option<Self> {
        let arity = char::from_digit(u32::try_from(arguments).ok()?, 10)?;
        let found: Vec<_> =
            signatures(name).filter(|s| s.method == method && s.arities.contains(arity)).collect();
        Some(Self { name: found.first()?.name, overloads: found.iter().map(|s| s.call).collect() })
    }

    /// Whether the second argument is a regular expression, for [`search`].
    pub fn takes_pattern(&self) -> bool {
        matches!(self.name, "matches" | "find" | "findAll")
    }

    pub fn call<'a>(&self, budget: &Budget, args: &[Value<'a>]) -> Outcome<Value<'a>> {
        self.overloads
            .iter()
            .map(|call| call(budget, self.name, args))
            .find(|outcome| !matches!(outcome, Err(Fault::NoOverload)))
            .unwrap_or(Err(Fault::NoOverload))
    }
}

/// The comparison methods that quantities and versions share.
fn comparison<'a>(name: &str, order: std::cmp::Ordering) -> Outcome<Value<'a>> {
    match name {
        "isLessThan" => Ok(Value::Bool(order.is_lt())),
        "isGreaterThan" => Ok(Value::Bool(order.is_gt())),
        "compareTo" => Ok(Value::Int(order as i64)),
        _ => Err(Fault::NoOverload),
    }
}

/// Splits off the ASCII digits that a text begins with.
fn leading_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}
