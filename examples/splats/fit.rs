//! The training loop: masked steps, with densification between rounds of them.

use image::RgbImage;
use wgpu_optim::{Adam, Blocking, Gpu, Optimizer, Result, fresh};

use super::scene::{COLUMNS, Pass, Rows, Scene, Splat, TENSOR};

/// The learning rates of the centre, the scales, the colour and the angle.
const COLUMN_LR: [f64; COLUMNS as usize] = [0.3, 0.3, 0.04, 0.04, 0.01, 0.01, 0.01, 0.05];
/// An epoch is one step for each tile.
const EPOCHS_PER_ROUND: u32 = 15;
/// The first Gaussians lie on a grid, this many pixels apart.
const SPACING: u32 = 10;
/// Densification stops at one Gaussian for this many pixels.
const PIXELS_PER_SPLAT: usize = 20;

/// Where a fit stands after a round.
pub struct Progress {
    pub round: u32,
    pub gaussians: u64,
    pub picture: RgbImage,
}

/// Fits Gaussians to `goal`, and returns the picture that they make.
pub fn fit(
    gpu: &Gpu,
    goal: &RgbImage,
    rounds: u32,
    mut show: impl FnMut(Progress),
) -> Result<RgbImage> {
    let mut scene = Scene::new(gpu, goal, &grid(goal))?;
    let mut optimizer = Optimizer::builder(Adam { beta2: 0.99, ..Adam::default() })
        .lr(1.0)
        .tensor(TENSOR, [scene.rows.count(), COLUMNS])
        .column_lr(TENSOR, COLUMN_LR)
        .build(&gpu.device, &gpu.queue)?;
    let budget = goal.pixels().len() / PIXELS_PER_SPLAT;

    for round in 1..=rounds {
        // The first 60% of the rounds add Gaussians, and the rest lower the learning rate.
        let left = f64::from(rounds + 1 - round) / f64::from(rounds);
        if round > 1 && left > 0.4 {
            densify(gpu, &mut scene, &mut optimizer, budget)?;
        }
        optimizer.set_lr_factor((left / 0.4).min(1.0).powi(2))?;
        let bindings = optimizer.bind([scene.rows.param()])?;
        for _ in 0..EPOCHS_PER_ROUND {
            scene.draw_tiles(|encoder| {
                scene.record(encoder, Pass::Backward);
                optimizer.record(encoder, &bindings)
            })?;
        }
        show(Progress { round, gaussians: scene.rows.count(), picture: scene.render()? });
    }
    scene.render()
}

/// Round Gaussians that add up to a blurred `goal`.
fn grid(goal: &RgbImage) -> Vec<Splat> {
    let [columns, rows] = [goal.width(), goal.height()].map(|side| side.div_ceil(SPACING));
    let cell = [goal.width() as f32 / columns as f32, goal.height() as f32 / rows as f32];
    let splat = |(x, y, mean): (u32, u32, &image::Rgb<u8>)| Splat {
        centre: [(x as f32 + 0.5) * cell[0] - 0.5, (y as f32 + 0.5) * cell[1] - 0.5],
        log_scale: cell.map(|side| (0.6 * side).ln()),
        colour: mean.0.map(|level| 0.43 * f32::from(level) / 255.0),
        angle: 0.0,
    };
    image::imageops::thumbnail(goal, columns, rows).enumerate_pixels().map(splat).collect()
}

/// Prunes, clones and splits. The host chooses the rows, and their moments stay on the GPU.
fn densify(
    gpu: &Gpu,
    scene: &mut Scene,
    optimizer: &mut Optimizer<Adam>,
    budget: usize,
) -> Result<()> {
    let read = gpu.read_all([&scene.rows.splats, &scene.rows.errors]).block_on()?;
    let sources = choose_sources(bytemuck::cast_slice(&read[0]), &read[1], budget);
    let old = std::mem::replace(&mut scene.rows, Rows::new(gpu, sources.len() as u64)?);
    let new = &scene.rows;
    gpu.write_u32(&new.sources, &sources).block_on()?;

    let mut encoder = gpu.device.create_command_encoder(&Default::default());
    optimizer.record_remap(&mut encoder, TENSOR, &new.sources)?;
    optimizer.record_gather(&mut encoder, &new.sources, COLUMNS, &old.splats, &new.splats)?;
    scene.record(&mut encoder, Pass::Separate);
    gpu.queue.submit([encoder.finish()]);
    Ok(())
}

/// The old row of each new one. The halves of each split come first, side by side.
pub fn choose_sources(splats: &[Splat], errors: &[f32], budget: usize) -> Vec<u32> {
    let mut worst_first: Vec<_> = (0..).zip(splats).collect();
    worst_first.sort_by(|a, b| errors[b.0 as usize].total_cmp(&errors[a.0 as usize]));
    let growth = (splats.len() / 4).min(budget.saturating_sub(splats.len()));

    let (mut split, mut others) = (Vec::new(), Vec::new());
    for (place, (row, splat)) in worst_first.into_iter().enumerate() {
        let is_large = splat.log_scale.iter().any(|log_scale| log_scale.exp() > 1.5);
        let is_faint = splat.colour.iter().all(|channel| channel.abs() < 0.02);
        match place < growth {
            true if is_large => split.extend([fresh(row), fresh(row)]),
            true => others.extend([row, fresh(row)]),
            false if is_faint && place > splats.len() / 2 => {}
            false => others.push(row),
        }
    }
    [split, others].concat()
}
