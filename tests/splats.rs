//! The splats example fits a picture, and reads the files that people have.

#[path = "../examples/splats/fit.rs"]
mod fit;
#[path = "../examples/splats/picture.rs"]
mod picture;
#[path = "../examples/splats/scene.rs"]
mod scene;

use image::codecs::jpeg::JpegEncoder;
use image::{GrayImage, ImageBuffer, ImageEncoder, Luma, Rgb, RgbImage, Rgba};
use picture::psnr;
use wgpu_optim::{Blocking, Gpu, fresh};

#[test]
fn a_fit_gains_gaussians_and_comes_close() {
    // Wider than a tile, so that each step leaves some rows out.
    let (gpu, goal) = (Gpu::open().block_on().unwrap(), picture::draw(120, 48));
    let mut rounds = Vec::new();
    let result = fit::fit(&gpu, &goal, 20, |progress| rounds.push(progress)).unwrap();
    assert!(rounds.iter().map(|progress| progress.round).eq(1..=20));
    let counts: Vec<_> = rounds.iter().map(|progress| progress.gaussians).collect();
    assert!(counts[19] > 2 * counts[0], "{counts:?}");
    let (first, last) = (psnr(&rounds[0].picture, &goal), psnr(&result, &goal));
    assert!(last > 32.0 && last > first + 8.0, "from {first} to {last} dB");
}

#[test]
fn black_and_tiny_pictures_fit() {
    let gpu = Gpu::open().block_on().unwrap();
    for goal in [RgbImage::new(30, 20), RgbImage::from_pixel(1, 1, Rgb([200, 100, 0]))] {
        let result = fit::fit(&gpu, &goal, 10, drop).unwrap();
        assert!(psnr(&result, &goal) > 35.0, "{:?}", goal.dimensions());
    }
}

#[test]
fn densifying_splits_clones_and_prunes() {
    let plain =
        scene::Splat { centre: [0.0; 2], log_scale: [0.0; 2], colour: [1.0; 3], angle: 0.0 };
    let mut splats = [plain; 8];
    (splats[1].log_scale[1], splats[7].colour) = (2.0, [0.0; 3]);
    let errors = [8.0, 7.0, 6.0, 5.0, 4.0, 3.0, 2.0, 1.0];
    let grown = [fresh(1), fresh(1), 0, fresh(0), 2, 3, 4, 5, 6];
    assert_eq!(fit::choose_sources(&splats, &errors, 100), grown);
    assert_eq!(fit::choose_sources(&splats, &errors, 8), [0, 1, 2, 3, 4, 5, 6]);
}

#[test]
fn files_are_turned_upright_laid_over_white_and_scaled_down() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("picture.png");
    ImageBuffer::from_fn(2, 1, |x, _| Rgba([u16::MAX, 0, 0, x as u16 * u16::MAX]))
        .save(&path)
        .unwrap();
    assert_eq!(*picture::open(&path).unwrap(), [255, 255, 255, 255, 0, 0]);

    // A grey JPEG under the wrong name, whose EXIF data says to turn it clockwise.
    let mut encoder = JpegEncoder::new(std::fs::File::create(&path).unwrap());
    let exif = b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    encoder.set_exif_metadata(exif.into()).unwrap();
    let dark_left = GrayImage::from_fn(1024, 64, |x, _| Luma([if x < 512 { 0 } else { 255 }]));
    dark_left.write_with_encoder(encoder).unwrap();
    let upright = picture::open(&path).unwrap();
    assert_eq!(upright.dimensions(), (32, 512));
    assert!(upright[(31, 0)][0] < 5 && upright[(0, 511)][0] > 250);

    std::fs::write(&path, "not a picture").unwrap();
    assert!(picture::open(&path).is_err());
}
