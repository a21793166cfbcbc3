//! The macros that loop over a list or a map, with one variable or two.

use crate::budget::Budget;
use crate::error::{Fault, Outcome, fail};
use crate::evaluate::{Evaluation, Verdict};
use crate::tree::{Comprehension, Fold};
use crate::value::{Entries, Key, Value};

/// An index or key, and its value.
type Pair<'a> = (Value<'a>, Value<'a>);

impl<'a> Evaluation<'_, 'a> {
    pub fn comprehension(&mut self, each: &Comprehension) -> Outcome<Value<'a>> {
        let range = self.value(&each.range)?;
        let mut results = Results::new(each.fold);
        for pair in pairs(&range, each.two_variables)? {
            self.scope.budget.step()?;
            let outer = self.locals.len();
            self.locals.extend(each.two_variables.then(|| pair.0.clone()));
            self.locals.push(pair.1.clone());
            let result = self.turn(each);
            self.locals.truncate(outer);
            if let Some(result) = result.transpose()
                && results.is_settled_by(&self.scope.budget, pair, result)?
            {
                break;
            }
        }
        results.finish()
    }

    fn turn(&mut self, each: &Comprehension) -> Outcome<Option<Value<'a>>> {
        match &each.filter {
            Some(filter) if !self.truth(filter)? => Ok(None),
            _ => self.value(&each.body).map(Some),
        }
    }
}

fn pairs<'r, 'a>(
    range: &'r Value<'a>,
    two_variables: bool,
) -> Outcome<Box<dyn Iterator<Item = Pair<'a>> + 'r>> {
    Ok(match range {
        Value::List(list) => Box::new((0..).map(Value::Int).zip(list.iter())),
        Value::Map(map) if two_variables => map.iter(),
        Value::Map(map) => Box::new(map.iter().map(|(key, _)| (Value::Null, key))),
        other => return fail(format!("got '{}', expected iterable type", other.type_name())),
    })
}

/// What a loop has gathered.
struct Results<'a> {
    fold: Fold,
    verdict: Verdict,
    items: Vec<Value<'a>>,
    entries: Entries<'a>,
}

impl<'a> Results<'a> {
    fn new(fold: Fold) -> Self {
        Self { fold, verdict: Verdict::new(fold == Fold::Exists), items: Vec::new(), entries: Entries::new() }
    }

    fn is_settled_by(
        &mut self,
        budget: &Budget,
        (key, item): Pair<'a>,
        result: Outcome<Value<'a>>,
    ) -> Outcome<bool> {
        let truth = |result| match result? {
            Value::Bool(value) => Ok(value),
            _ => Err(Fault::NoOverload),
        };
        match self.fold {
            Fold::All | Fold::Exists => return Ok(self.verdict.is_settled_by(truth(result))),
            Fold::ExistsOne | Fold::Filter => self.items.extend(truth(result)?.then_some(item)),
            Fold::List => self.items.push(result?),
            Fold::Map => self.insert(budget, (key, result?))?,
            Fold::MapEntries => match result? {
                Value::Map(map) => map.iter().try_for_each(|pair| self.insert(budget, pair))?,
                _ => return Err(Fault::NoOverload),
            },
        }
        Ok(false)
    }

    fn insert(&mut self, budget: &Budget, pair: Pair<'a>) -> Outcome<()> {
        budget.items(4)?;
        budget.text(pair.0.byte_len())?;
        match self.entries.insert(Key::of(&pair.0)?, pair) {
            Some(_) => fail("insert failed: key already exists"),
            None => Ok(()),
        }
    }

    fn finish(self) -> Outcome<Value<'a>> {
        match self.fold {
            Fold::All | Fold::Exists => self.verdict.finish(),
            Fold::ExistsOne => Ok(Value::Bool(self.items.len() == 1)),
            Fold::Filter | Fold::List => Ok(Value::list(self.items)),
            Fold::Map | Fold::MapEntries => Ok(Value::map(self.entries)),
        }
    }
}
