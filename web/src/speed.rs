//! The benchmark, as a table and a chart.

use wgpu_optim::bench::{Measurement, Step, Workload, chart, main_rules, measure};
use wgpu_optim::verify::Identity;
use wgpu_optim::{Error, Gpu, Result, Rule};

use crate::dom::{self, add_row, by_id};

const HEADINGS: [&str; 6] = ["rule", "parameters", "ms", "GB/s", "ceiling GB/s", "of ceiling"];

/// Stops at the largest size that fits.
pub async fn run(gpu: &Gpu, identity: &Identity) -> Result<Vec<Measurement>> {
    let powers = if identity.software { [11, 14, 17, 20] } else { [15, 18, 21, 24] };
    let table = by_id("times");
    add_row(&table, "th", HEADINGS);
    let mut rows = Vec::new();
    for power in powers {
        let more = match at_size(gpu, 1 << power).await {
            Err(Error::OutOfMemory(_)) if !rows.is_empty() => break,
            more => more?,
        };
        for mut row in more {
            add_row(&table, "td", cells(&row));
            row.identity = identity.clone();
            rows.push(row);
        }
        by_id("chart").set_inner_html(&chart(&rows));
    }
    Ok(rows)
}

async fn at_size(gpu: &Gpu, size: u64) -> Result<Vec<Measurement>> {
    let mut rows = Vec::new();
    for rule in main_rules() {
        dom::status(&format!("Timing {} on {size} parameters", rule.name()));
        rows.push(measure(gpu, &Workload::new(rule, vec![size], Step::CHECKED)).await?);
    }
    Ok(rows)
}

fn cells(row: &Measurement) -> [String; HEADINGS.len()] {
    [
        row.rule.into(),
        format!("2^{}", row.params.ilog2()),
        format!("{:.3}", row.timing.median_ms),
        format!("{:.2}", row.gbps),
        format!("{:.2}", row.ceiling_gbps),
        format!("{:.0}%", 100.0 * row.gbps / row.ceiling_gbps),
    ]
}
