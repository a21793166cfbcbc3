//! Compiles RE2 patterns, and charges the budget for it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use regex::{Regex, RegexBuilder};

use crate::budget::Budget;
use crate::error::{Fault, Outcome, fail};

const MAX_CACHED: usize = 256;
/// Sizes of compiled pattern to try in turn, each with its price in ticks.
const SIZES: [(usize, usize); 3] = [(32 << 10, 500), (512 << 10, 20_000), (16 << 20, 1_000_000)];

/// Patterns that were only known at evaluation, such as those from params.
#[derive(Default)]
pub struct Patterns(RefCell<HashMap<String, Outcome<Rc<Regex>>>>);

impl Patterns {
    pub fn get(&self, budget: &Budget, source: &str) -> Outcome<Rc<Regex>> {
        budget.text(source.len())?;
        let mut cache = self.0.borrow_mut();
        if let Some(known) = cache.get(source) {
            return known.clone();
        }
        let compiled = compile(budget, source).map(Rc::new);
        if cache.len() < MAX_CACHED && !matches!(compiled, Err(Fault::OverBudget)) {
            cache.insert(source.into(), compiled.clone());
        }
        compiled
    }
}

pub fn compile(budget: &Budget, source: &str) -> Outcome<Regex> {
    let invalid = |reason: &str| Fault::new(format!("error parsing regexp: {reason}: `{source}`"));
    budget.charge(source.len().saturating_mul(20))?;
    let translation = countersign_re2::translate(source).map_err(invalid)?;
    for (size, price) in SIZES {
        budget.charge(price)?;
        match RegexBuilder::new(&translation.pattern).size_limit(size).nest_limit(64).build() {
            Ok(regex) => return Ok(regex),
            Err(regex::Error::Syntax(report)) => {
                return Err(invalid(report.rsplit("error: ").next().unwrap_or_default()));
            }
            Err(_) => {}
        }
    }
    fail("error parsing regexp: expression too large")
}
