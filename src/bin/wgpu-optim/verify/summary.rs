//! The outcomes of many cases, as words and as an exit code.

use anyhow::{Result, ensure};
use wgpu_optim::verify::{Outcome, Verdict};

use super::report::Row;

/// Whether the numbers agreed, given each adapter's outcome.
pub fn conclude(outcomes: &[Outcome]) -> Result<bool> {
    if outcomes.contains(&Outcome::Failed) {
        return Ok(false);
    }
    ensure!(!outcomes.contains(&Outcome::Error), "some cases could not be finished");
    ensure!(!outcomes.contains(&Outcome::Refused), "a device's limits allow none of these cases");
    Ok(true)
}

pub fn label(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Ok => "ok",
        Outcome::Failed => "FAILED",
        Outcome::Refused => "refused",
        Outcome::Error => "ERROR",
    }
}

/// The counts, and then each case that is not ok.
pub fn summary(rows: &[Row]) -> String {
    let count = |outcome| rows.iter().filter(|row| row.verdict.outcome == outcome).count();
    let [ok, failed, errors, refused] =
        [Outcome::Ok, Outcome::Failed, Outcome::Error, Outcome::Refused].map(count);
    let mut text = format!(
        "{ok} ok, {failed} failed, {errors} with errors, {refused} refused under the device's limits\n"
    );
    for Row { verdict: Verdict { case, outcome, reason, .. }, repeat } in rows {
        if let Some(reason) = reason {
            text += &format!("{case} {}: {reason}\n", label(*outcome));
        }
        if let Some(repeat) = repeat {
            text += &format!("  to repeat it: {repeat}\n");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mismatch_outranks_an_error_and_nothing_run_is_no_pass() {
        use Outcome::{Error, Failed, Ok, Refused};
        let concluded = |outcomes: &[Outcome]| conclude(outcomes).ok();
        assert_eq!(concluded(&[Outcome::of_all([Ok, Refused])]), Some(true));
        assert_eq!(concluded(&[Outcome::of_all([Ok, Failed, Error]), Error]), Some(false));
        assert_eq!([concluded(&[Ok, Error]), concluded(&[Ok, Refused])], [None, None]);
    }
}
