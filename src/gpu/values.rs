//! The helpers of [`Gpu`] that allocate views, fill them and read them back.

use super::backend::Backend;
use super::handle::Gpu;
use super::transfer::{read_views, write_views};
use super::view::View;
use crate::spec::dtype::Dtype;
use crate::spec::error::{Error, Result};

fn require_integers(view: &View, integers: bool) -> Result<()> {
    if (view.dtype == Dtype::U32) == integers {
        return Ok(());
    }
    let calls = if integers { "`read` and `write`" } else { "`read_u32` and `write_u32`" };
    Err(Error::Invalid(format!("the view is {}: use {calls}", view.dtype)))
}

impl Gpu {
    /// Allocates `len` zeros in a buffer of their own.
    pub fn alloc(&self, dtype: Dtype, len: u64) -> Result<View> {
        let buffer = self.create_zeros("tensor", len.saturating_mul(dtype.size()))?;
        Ok(View { buffer, dtype, offset: 0, len })
    }

    /// Allocates a view of zeros for each type and length, each at a multiple of 32 bytes, in as
    /// few buffers as the device allows. Buffers stay under 2 GiB unless one view needs more.
    pub fn alloc_packed(&self, views: impl IntoIterator<Item = (Dtype, u64)>) -> Result<Vec<View>> {
        self.create_packed(views)
    }

    /// Reads a view back, after all work submitted so far. Its buffer needs `COPY_SRC`.
    pub async fn read(&self, view: &View) -> Result<Vec<f32>> {
        Ok(self.read_all([view]).await?.remove(0))
    }

    /// Reads several views back, waiting once for many small ones.
    pub async fn read_all(&self, views: impl IntoIterator<Item = &View>) -> Result<Vec<Vec<f32>>> {
        let views: Vec<_> = views.into_iter().collect();
        views.iter().try_for_each(|view| require_integers(view, false))?;
        read_views(self, &views).await
    }

    /// Reads a [`Dtype::U32`] view back.
    pub async fn read_u32(&self, view: &View) -> Result<Vec<u32>> {
        require_integers(view, true)?;
        Ok(bytemuck::cast_vec(read_views(self, &[view]).await?.remove(0)))
    }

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
        let owned: Vec<_> = writes.into_iter().collect();
        let writes: Vec<_> = owned.iter().map(|(view, values)| (*view, values.as_ref())).collect();
        writes.iter().try_for_each(|(view, _)| require_integers(view, false))?;
        write_views(self, &writes).await
    }

    /// Fills a [`Dtype::U32`] view: a mask, a list of rows, or the sources of a remap.
    pub async fn write_u32(&self, view: &View, values: &[u32]) -> Result<()> {
        require_integers(view, true)?;
        write_views(self, &[(view, bytemuck::cast_slice(values))]).await
    }
}
