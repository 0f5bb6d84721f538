//! Typed ranges of buffers, and the views of one tensor.

use std::ops::Range;

use super::buffer::{Buffer, Region, Usage};
use crate::program::span::{ByRole, Role, Selection};
use crate::spec::dtype::Dtype;
use crate::spec::error::{Error, Result};

/// A run of elements in a buffer. It is checked when it is used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View<B = wgpu::Buffer> {
    /// The buffer. A step needs it to have `STORAGE` usage.
    pub buffer: B,
    /// The type of the elements.
    pub dtype: Dtype,
    /// The start in bytes: any multiple of 4. Multiples of 16 are fastest.
    pub offset: u64,
    /// The length in elements.
    pub len: u64,
}

impl View {
    /// `len` elements from `offset` bytes into a buffer.
    pub fn new(buffer: &wgpu::Buffer, dtype: Dtype, offset: u64, len: u64) -> Self {
        Self { buffer: buffer.clone(), dtype, offset, len }
    }

    /// A whole buffer.
    pub fn whole(buffer: &wgpu::Buffer, dtype: Dtype) -> Self {
        Self::new(buffer, dtype, 0, buffer.size() / dtype.size())
    }

    /// A whole buffer of f32.
    pub fn f32(buffer: &wgpu::Buffer) -> Self {
        Self::whole(buffer, Dtype::F32)
    }
}

impl<B: Buffer> View<B> {
    /// A range of this view's elements.
    pub fn slice(&self, range: Range<u64>) -> Result<Self> {
        if range.start > range.end || range.end > self.len {
            return Err(Error::Invalid(format!("{range:?} is not within {} elements", self.len)));
        }
        let offset = self.offset.saturating_add(range.start.saturating_mul(self.dtype.size()));
        Ok(Self { offset, len: range.end - range.start, ..self.clone() })
    }

    /// The view's bytes within its buffer.
    pub fn bytes(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.len.saturating_mul(self.dtype.size()))
    }

    pub(crate) fn region(&self) -> Region<'_, B> {
        Region { buffer: &self.buffer, bytes: self.bytes() }
    }

    /// Says what keeps the view from being used in this way.
    pub(crate) fn check(&self, usage: Usage) -> Result<(), String> {
        let (end, size) = (self.bytes().end, self.buffer.size());
        if !self.buffer.allows(usage) {
            Err(format!("is in a buffer without {} usage", usage.name()))
        } else if !self.offset.is_multiple_of(4) {
            Err(format!("starts at byte {}, which is not a multiple of 4", self.offset))
        } else if end > size {
            Err(format!("ends at byte {end}, past the end of its buffer of {size} bytes"))
        } else if end > size / 4 * 4 {
            Err(format!("ends in half a word: pad its buffer of {size} bytes to a multiple of 4"))
        } else {
            Ok(())
        }
    }
}

/// One tensor's views for a step. `(name, weights, grad)` converts to it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Param<B = wgpu::Buffer> {
    pub(crate) name: String,
    pub(crate) views: ByRole<View<B>>,
    /// What `grad` gives if there is no gradient.
    no_grad: Option<View<B>>,
}

impl<B: Buffer> Param<B> {
    /// Weights in f32, or in bf16 with stochastic rounding; a gradient in f32, f16 or bf16.
    pub fn new(name: impl Into<String>, weights: View<B>, grad: View<B>) -> Self {
        Self::from_views(name, [Some(weights), Some(grad), None, None, None, None])
    }

    /// A tensor that has no gradient in this step. It is not stepped or decayed,
    /// but its [copy](Self::copy) is written and its [average](Self::average) follows it.
    pub fn without_grad(name: impl Into<String>, weights: View<B>) -> Self {
        Self::from_views(name, [Some(weights), None, None, None, None, None])
    }

    pub(crate) fn from_views(name: impl Into<String>, views: ByRole<View<B>>) -> Self {
        let weights = views[Role::Weights as usize].as_ref();
        let no_grad = weights.filter(|_| views[Role::Grad as usize].is_none());
        Self {
            name: name.into(),
            no_grad: no_grad.map(|view| View { len: 0, ..view.clone() }),
            views,
        }
    }

    fn with(mut self, role: Role, view: Option<View<B>>) -> Self {
        self.views[role as usize] = view;
        self
    }

    /// Also writes f32 weights to an f16 or bf16 view, rounded to nearest.
    pub fn copy(self, copy: View<B>) -> Self {
        self.with(Role::Copy, Some(copy))
    }

    /// Also keeps the weights' [moving average](crate::Config::average_decay) (EMA) in
    /// an f32 view. The first step with one starts it from the weights. From then
    /// on it is the caller's data, as the weights are.
    pub fn average(self, average: View<B>) -> Self {
        self.with(Role::Average, Some(average))
    }

    /// Steps only the rows whose entry in `mask` is not zero. It has a [`Dtype::U32`] for
    /// each row, and its contents can change from step to step.
    pub fn mask(self, mask: View<B>) -> Self {
        self.with(Role::Selection, Some(mask)).with(Role::Count, None)
    }

    /// Steps only the rows named by the first `count` of `indices`, in any order. Both are
    /// [`Dtype::U32`], and their contents can change from step to step. The gradient is then
    /// compact: it has one row for each element of `indices`.
    pub fn list(self, indices: View<B>, count: View<B>) -> Self {
        self.with(Role::Selection, Some(indices)).with(Role::Count, Some(count))
    }

    /// The tensor's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The view of the weights.
    pub fn weights(&self) -> &View<B> {
        self.view(Role::Weights).expect("every param has weights")
    }

    /// The view of the gradient. It is empty for a tensor [without one](Self::without_grad).
    pub fn grad(&self) -> &View<B> {
        self.view(Role::Grad).or(self.no_grad.as_ref()).expect("it has one or the other")
    }

    pub(crate) fn view(&self, role: Role) -> Option<&View<B>> {
        self.views[role as usize].as_ref()
    }

    pub(crate) fn selection(&self) -> Selection {
        match (self.view(Role::Selection), self.view(Role::Count)) {
            (None, _) => Selection::All,
            (Some(_), None) => Selection::Mask,
            (Some(_), Some(_)) => Selection::List,
        }
    }

    pub(crate) fn roles(&self) -> impl Iterator<Item = (Role, &View<B>)> {
        Role::each(&self.views)
    }
}

impl<B: Buffer, N: Into<String>> From<(N, View<B>, View<B>)> for Param<B> {
    fn from((name, weights, grad): (N, View<B>, View<B>)) -> Self {
        Self::new(name, weights, grad)
    }
}
