//! The cases of `wgpu-optim verify`, as a table of scenarios against rules.

use std::collections::HashSet;

use wgpu_optim::verify::{Outcome, Verdict, built_in_cases};
use wgpu_optim::{Error, Gpu, Result};

use crate::dom::{self, add, add_row, by_id};

pub async fn run(gpu: &Gpu, only: &str) -> Result<Vec<Verdict>> {
    let mut cases = built_in_cases();
    cases.retain(|case| case.name.contains(only));
    if cases.is_empty() {
        return Err(Error::Invalid(format!("no case has `{only}` in its name")));
    }
    lay_out(&cases.iter().filter_map(|case| case.name.split_once('/')).collect::<Vec<_>>());
    let mut verdicts = Vec::new();
    for (number, case) in (1..).zip(&cases) {
        dom::status(&format!("Checking case {number} of {}: {}", cases.len(), case.name));
        let verdict = case.verdict(gpu).await;
        show(&verdict);
        verdicts.push(verdict);
    }
    Ok(verdicts)
}

/// Makes an empty cell for each rule and scenario, with the case's name as its id.
fn lay_out(names: &[(&str, &str)]) {
    let (mut rules, mut scenarios): (Vec<_>, Vec<_>) = names.iter().copied().unzip();
    let mut seen = HashSet::new();
    rules.retain(|&rule| seen.insert(rule));
    scenarios.sort_unstable();
    scenarios.dedup();
    let table = by_id("cases");
    add_row(&table, "th", ["case"].iter().chain(&rules));
    for scenario in scenarios {
        let row = add_row(&table, "td", [scenario]);
        rules.iter().for_each(|rule| add(&row, "td", "").set_id(&format!("{rule}/{scenario}")));
    }
}

fn show(Verdict { case, outcome, weights, state, norm, bias, reason, .. }: &Verdict) {
    let (cell, class) = (by_id(case), format!("{outcome:?}").to_lowercase());
    let worst = format!("{:.2}", weights.max(*state).max(*norm).max(*bias));
    cell.set_text_content(Some(if *outcome == Outcome::Ok { &worst } else { &class }));
    cell.set_class_name(&class);
    if let Some(reason) = reason {
        let item = add(&by_id("faults"), "li", &format!("{case}: {reason}. "));
        dom::link(&add(&item, "a", "Run it alone."), &format!("?case={case}"));
    }
}
