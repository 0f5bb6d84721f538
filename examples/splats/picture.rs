//! The picture to fit, and how close another is to it.

use std::path::Path;

use image::{
    DynamicImage, ImageDecoder, ImageReader, ImageResult, Rgb, RgbImage, Rgba, RgbaImage, imageops,
};

/// A longer side is scaled down to this.
const MAX_SIDE: u32 = 512;

/// Reads a PNG or JPEG file, whatever its name, turned upright and laid over white.
pub fn open(path: &Path) -> ImageResult<RgbImage> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    image::Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    if image.color().has_alpha() {
        let mut paper = RgbaImage::from_pixel(image.width(), image.height(), Rgba([255; 4]));
        imageops::overlay(&mut paper, &image.into_rgba8(), 0, 0);
        image = paper.into();
    }
    if image.width().max(image.height()) > MAX_SIDE {
        image = image.thumbnail(MAX_SIDE, MAX_SIDE);
    }
    Ok(image.into_rgb8())
}

/// A sunset over hills and a lake. It has smooth areas, sharp edges and fine ripples.
pub fn draw(width: u32, height: u32) -> RgbImage {
    let mix = |a: [f32; 3], b: [f32; 3], t: f32| [0, 1, 2].map(|c| a[c] + (b[c] - a[c]) * t);
    let shore = 0.66;
    let land = |x: f32, y: f32| {
        let ridge = |level: f32, pitch: f32| {
            level + 0.06 * (pitch * x).sin() + 0.025 * (2.7 * pitch * x + 1.0).sin().abs()
        };
        if y > ridge(0.56, 6.5) {
            [25.0, 45.0, 60.0]
        } else if y > ridge(0.43, 4.0) {
            mix([125.0, 70.0, 120.0], [60.0, 50.0, 100.0], (y - 0.35) / 0.3)
        } else if (x - 0.95).hypot(y - 0.3) < 0.12 {
            [255.0, 240.0, 180.0]
        } else {
            mix([40.0, 70.0, 150.0], [255.0, 150.0, 80.0], (y / 0.45).min(1.0))
        }
    };
    // Drawn at twice the size, which smooths the edges.
    let large = RgbImage::from_fn(2 * width, 2 * height, |x, y| {
        let [x, y] = [x, y].map(|pixels| pixels as f32 / (2 * height) as f32);
        let (depth, water) = (y - shore, [20.0, 60.0, 110.0]);
        let ripple = 0.12 * depth * (130.0 * y + 2.0 * (9.0 * x).sin()).sin();
        let reflection = mix(land(x + ripple, shore - 1.6 * depth), water, 0.35);
        Rgb(if y < shore { land(x, y) } else { reflection }.map(|level| level as u8))
    });
    imageops::thumbnail(&large, width, height)
}

/// The peak signal-to-noise ratio in decibels.
pub fn psnr(a: &RgbImage, b: &RgbImage) -> f64 {
    let squares = a.iter().zip(b.iter()).map(|(&a, &b)| f64::from(a.abs_diff(b)).powi(2));
    10.0 * (255.0 * 255.0 * a.len() as f64 / squares.sum::<f64>()).log10()
}
