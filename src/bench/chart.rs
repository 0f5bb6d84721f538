//! Draws a sweep: GB/s against size.

use plotters::prelude::*;

use super::measure::Measurement;

/// The Okabe–Ito colours, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];

/// The pixels to the right of the plot that the legend has to itself.
const LEGEND_WIDTH: u32 = 220;

type Drawn = Result<(), Box<dyn std::error::Error>>;

/// An SVG of GB/s against size. The rows are in order of size, with the same workloads at each.
///
/// # Panics
///
/// If there is no row.
pub fn chart(rows: &[Measurement]) -> String {
    let mut svg = String::new();
    draw(&mut svg, rows).expect("drawing in a string cannot fail");
    svg
}

fn draw(svg: &mut String, rows: &[Measurement]) -> Drawn {
    let (first, last) = (&rows[0], &rows[rows.len() - 1]);
    let power = |row: &Measurement| (row.params as f64).log2();
    let workloads = rows.iter().filter(|row| row.params == first.params).count();
    let top = rows.iter().map(|row| row.gbps.max(row.ceiling_gbps)).fold(0.0, f64::max);

    let canvas = SVGBackend::with_string(svg, (780 + LEGEND_WIDTH, 460)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let canvas =
        canvas.margin(12, 12, 12, 12).titled(&first.step.to_string(), ("sans-serif", 22))?;
    // plotters' own legend cannot leave the plot.
    let (plot, legend) = canvas.split_horizontally(canvas.dim_in_pixel().0 - LEGEND_WIDTH);
    let mut chart = ChartBuilder::on(&plot)
        .caption(first.identity.to_string(), ("sans-serif", 16))
        .margin_right(24)
        .x_label_area_size(48)
        .y_label_area_size(60)
        .build_cartesian_2d(power(first)..power(last).max(power(first) + 1.0), 0.0..1.1 * top)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1))
        .label_style(("sans-serif", 16))
        .x_label_formatter(&|power| format!("2^{power}"))
        .x_desc("parameters")
        .y_desc("GB/s")
        .draw()?;

    let mut y = 16;
    let mut line =
        |label: String, colour: RGBColor, workload: usize, value: fn(&Measurement) -> f64| {
            let points =
                rows[workload..].iter().step_by(workloads).map(|row| (power(row), value(row)));
            let style = colour.stroke_width(2);
            chart.draw_series(LineSeries::new(points, style))?;
            y += 24;
            legend.draw(&PathElement::new([(0, y), (20, y)], style))?;
            legend.draw(&Text::new(label, (28, y - 5), ("sans-serif", 16)))?;
            Drawn::Ok(())
        };
    line("ceiling".into(), BLACK, 0, |row| row.ceiling_gbps)?;
    for (workload, colour) in (0..workloads).zip(COLOURS.into_iter().cycle()) {
        line(
            format!("{}, {:?}", rows[workload].rule, rows[workload].step.layout).to_lowercase(),
            colour,
            workload,
            |row| row.gbps,
        )?;
    }
    Ok(canvas.present()?)
}
