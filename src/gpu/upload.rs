//! Filling buffers. `Queue::write_buffer` would lose the device if it ran out of memory.

use super::Region;
use super::staging::{Copies, Staging};
use crate::{Error, Gpu, Result, View};

/// Elements converted at a time.
const CHUNK: usize = 1 << 18;

impl Gpu {
    /// Fills a view, rounding to its type. Its buffer needs `COPY_DST`, and
    /// `COPY_SRC` too if the view ends in half a word.
    pub async fn write(&self, view: &View, values: &[f32]) -> Result<()> {
        self.write_all([(view, values)]).await
    }

    /// Fills several views, waiting once for many small ones.
    pub async fn write_all<V: AsRef<[f32]>>(
        &self,
        writes: impl IntoIterator<Item = (&View, V)>,
    ) -> Result<()> {
        let writes: Vec<_> = writes.into_iter().collect();
        // Copies move whole words, so the other half of a last word must be put back.
        let mut last_words = Vec::new();
        for (view, values) in &writes {
            let (end, given) = (view.bytes().end, values.as_ref().len());
            let mut usage = wgpu::BufferUsages::COPY_DST;
            usage.set(wgpu::BufferUsages::COPY_SRC, end % 4 == 2);
            let invalid = |problem| Error::Invalid(format!("the view to write {problem}"));
            view.check(usage).map_err(invalid)?;
            if given as u64 != view.len {
                return Err(invalid(format!("has {} elements, but {given} were given", view.len)));
            }
            if end % 4 == 2 {
                last_words.push(Region { buffer: &view.buffer, bytes: end - 2..end + 2 });
            }
        }
        let last_words = self.read_bytes(&last_words).await?;
        let mut last_words = last_words.chunks(4);

        let total = writes.iter().map(|(view, _)| Region::of(view).len().next_multiple_of(4)).sum();
        let mut uploader = Uploader::new(self, total)?;
        for (view, values) in &writes {
            let mut offset = view.offset;
            for chunk in values.as_ref().chunks(CHUNK) {
                let mut bytes = view.dtype.encode(chunk);
                if bytes.len() % 4 == 2 {
                    bytes
                        .to_mut()
                        .extend(&last_words.next().expect("one was read for each such view")[2..]);
                }
                uploader.write(&view.buffer, offset, &bytes).await?;
                offset += bytes.len() as u64;
            }
        }
        uploader.flush().await
    }
}

/// Gathers writes of whole words, and sends them a bounded piece at a time.
pub(crate) struct Uploader<'a> {
    staging: Staging<'a>,
    copies: Copies,
}

impl<'a> Uploader<'a> {
    /// For about `total` bytes.
    pub fn new(gpu: &'a Gpu, total: u64) -> Result<Self> {
        Ok(Self {
            staging: Staging::new(gpu, wgpu::MapMode::Write, total)?,
            copies: Copies::default(),
        })
    }

    pub async fn write(
        &mut self,
        buffer: &wgpu::Buffer,
        mut offset: u64,
        mut bytes: &[u8],
    ) -> Result<()> {
        while !bytes.is_empty() {
            if self.copies.staged == self.staging.buffer.size() {
                self.flush().await?;
            }
            let at = self.copies.staged;
            let len = (bytes.len() as u64).min(self.staging.buffer.size() - at);
            let (part, rest) = bytes.split_at(len as usize);
            self.stage(at, part)?;
            self.copies.push(buffer, offset, len);
            (offset, bytes) = (offset + len, rest);
        }
        Ok(())
    }

    /// It asks for no more than it writes, because a browser copies all that is asked for.
    fn stage(&self, at: u64, bytes: &[u8]) -> Result<()> {
        let lead = at % wgpu::MAP_ALIGNMENT;
        let mapped = self.staging.buffer.get_mapped_range_mut(at - lead..at + bytes.len() as u64);
        mapped.map_err(|_| Error::DeviceLost)?.slice(lead as usize..).copy_from_slice(bytes);
        Ok(())
    }

    /// Sends what has been gathered. Call it last.
    pub async fn flush(&mut self) -> Result<()> {
        if self.copies.staged > 0 {
            self.staging.unmap()?;
            self.staging.exchange(&std::mem::take(&mut self.copies)).await?;
        }
        Ok(())
    }
}
