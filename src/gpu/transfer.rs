//! Values between the host and views, on any backend.

use super::backend::{Backend, Upload};
use super::buffer::{Buffer, Region, Usage};
use super::view::View;
use crate::spec::error::{Error, Result};

/// Elements converted at a time.
const CHUNK: usize = 1 << 18;

/// The bytes of all the regions, end to end.
pub async fn read_bytes<D: Backend>(
    backend: &D,
    regions: &[Region<'_, D::Buffer>],
) -> Result<Vec<u8>> {
    let mut all = Vec::new();
    let append = |_, bytes: &[u8]| {
        all.extend_from_slice(bytes);
        Ok(())
    };
    backend.download(regions, append).await?;
    Ok(all)
}

/// Each view's values. Those of a `U32` view come as the bits of f32.
pub async fn read_views<D: Backend>(
    backend: &D,
    views: &[&View<D::Buffer>],
) -> Result<Vec<Vec<f32>>> {
    for view in views {
        let invalid = |problem| Error::Invalid(format!("the view to read {problem}"));
        view.check(Usage::CopySrc).map_err(invalid)?;
    }
    backend.check_ownership(views.iter().map(|view| &view.buffer))?;
    let regions: Vec<_> = views.iter().map(|view| view.region()).collect();
    let mut values: Vec<_> =
        views.iter().map(|view| Vec::with_capacity(view.len as usize)).collect();
    let decode = |index: usize, bytes: &[u8]| {
        views[index].dtype.decode(bytes, &mut values[index]);
        Ok(())
    };
    backend.download(&regions, decode).await?;
    Ok(values)
}

/// Says what keeps a view from being written.
pub fn check_writable<B: Buffer>(view: &View<B>) -> Result<(), String> {
    // Copies move whole words, so the other half of a last word must be read and put back.
    view.check(Usage::CopyDst)?;
    if view.bytes().end % 4 == 2 { view.check(Usage::CopySrc) } else { Ok(()) }
}

/// Fills views, rounding to their types. It checks them all first.
pub async fn write_views<D: Backend>(
    backend: &D,
    writes: &[(&View<D::Buffer>, &[f32])],
) -> Result<()> {
    let mut last_words = Vec::new();
    for (view, values) in writes {
        let invalid = |problem| Error::Invalid(format!("the view to write {problem}"));
        check_writable(view).map_err(invalid)?;
        let (end, given) = (view.bytes().end, values.len());
        if given as u64 != view.len {
            return Err(invalid(format!("has {} elements, but {given} were given", view.len)));
        }
        if end % 4 == 2 {
            last_words.push(Region { buffer: &view.buffer, bytes: end - 2..end + 2 });
        }
    }
    backend.check_ownership(writes.iter().map(|(view, _)| &view.buffer))?;
    let last_words = read_bytes(backend, &last_words).await?;
    let mut other_halves =
        last_words.chunks(4).map(|word| &word[2..]).collect::<Vec<_>>().into_iter();

    let total = writes.iter().map(|(view, _)| view.region().size().next_multiple_of(4)).sum();
    let mut upload = backend.upload(total)?;
    for (view, values) in writes {
        let mut offset = view.offset;
        for chunk in values.chunks(CHUNK) {
            let mut bytes = view.dtype.encode(chunk);
            if bytes.len() % 4 == 2 {
                bytes
                    .to_mut()
                    .extend(other_halves.next().expect("one was read for each such view"));
            }
            upload.write(&view.buffer, offset, &bytes).await?;
            offset += bytes.len() as u64;
        }
    }
    upload.flush().await
}
