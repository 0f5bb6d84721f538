//! A rule's element moments as planes of bytes, in either format.

use super::q8::{BLOCK, Block, Code, Encoded, block_of};
use crate::program::span::StateKind;
use crate::spec::dtype::Dtype;
use crate::spec::options::StateFormat;
use crate::spec::rule::signature::{Moment, MomentKind, Scope, Signature};

/// One array of the state. There is a plane for each element moment, in order. If any is in `q8`,
/// a last plane has their scales, where a block's lie side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plane {
    pub kind: StateKind,
    /// Its place among the planes of that kind, which share a buffer.
    pub index: u64,
    /// The bytes of one block.
    pub width: u64,
    pub code: Option<Code>,
}

impl Plane {
    /// The bytes that `len` elements take. Codes and scales come in whole blocks.
    pub fn bytes(&self, len: u64) -> u64 {
        match self.kind {
            StateKind::Floats => 4 * len,
            _ => self.width * len.div_ceil(BLOCK as u64),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Codec {
    pub planes: Vec<Plane>,
    pub moments: usize,
    /// The moment that ratios are measured against.
    pub first_square: Option<usize>,
}

impl Codec {
    pub fn new(signature: &Signature, format: StateFormat) -> Self {
        let in_q8 = |moment: &Moment| format == StateFormat::Q8 && moment.allows_q8;
        let moments = || signature.per(Scope::Element);
        let first_square = moments().position(|m| in_q8(m) && m.kind == MomentKind::Square);
        let mut planes: Vec<Plane> = Vec::new();
        for moment in moments() {
            let code = in_q8(moment).then_some(match (moment.kind, first_square) {
                (MomentKind::Signed, Some(_)) => Code::Ratio,
                (MomentKind::Signed | MomentKind::Normalized, _) => Code::Signed,
                _ => Code::Square,
            });
            let (kind, size) = code.map_or((StateKind::Floats, 4), |_| (StateKind::Codes, 1));
            let index = planes.iter().filter(|plane| plane.kind == kind).count() as u64;
            planes.push(Plane { kind, index, width: size * BLOCK as u64, code });
        }
        let coded = planes.iter().filter(|plane| plane.code.is_some()).count() as u64;
        // Several scales are padded to whole words, which a thread can write with no atomics.
        let width = if coded == 1 { 2 } else { 2 * coded.next_multiple_of(2) };
        let (moments, scales) =
            (planes.len(), Plane { kind: StateKind::Scales, index: 0, width, code: None });
        planes.extend((coded > 0).then_some(scales));
        Self { planes, moments, first_square }
    }

    pub fn scales(&self) -> Option<&Plane> {
        self.planes.get(self.moments)
    }

    pub fn is_q8(&self) -> bool {
        self.scales().is_some()
    }

    /// The bytes of one block in the buffer of this kind.
    pub fn width(&self, kind: StateKind) -> u64 {
        self.planes.iter().filter(|plane| plane.kind == kind).map(|plane| plane.width).sum()
    }

    /// A tensor's state starts at a multiple of this many elements, so that it starts a word in every plane.
    pub fn granule(&self) -> u64 {
        BLOCK as u64 * if self.width(StateKind::Scales) == 2 { 2 } else { 1 }
    }

    /// Moments in the order to encode or decode them: what ratios depend on comes first.
    pub fn order(&self) -> impl Iterator<Item = usize> {
        let rest = (0..self.moments).filter(|&moment| Some(moment) != self.first_square);
        self.first_square.into_iter().chain(rest)
    }

    fn coded(&self) -> impl Iterator<Item = (usize, Code, usize)> {
        let coded = |moment: usize| {
            let Plane { code, index, .. } = self.planes[moment];
            Some((moment, code?, index as usize))
        };
        self.order().filter_map(coded)
    }

    /// The planes of some elements, from the start of a block.
    pub fn encode(&self, moments: &[Vec<f32>]) -> Vec<Vec<u8>> {
        let floats = |(plane, values): (&Plane, &Vec<f32>)| match plane.code {
            None => Dtype::F32.encode(values).into_owned(),
            Some(_) => Vec::with_capacity(values.len() + BLOCK),
        };
        let mut planes: Vec<_> = self.planes.iter().zip(moments).map(floats).collect();
        let Some(plane) = self.scales() else { return planes };
        let mut scales = vec![0; plane.bytes(moments[0].len() as u64) as usize];
        for (block, scales) in scales.chunks_mut(plane.width as usize).enumerate() {
            let mut squares = Block::default();
            for (moment, code, scale) in self.coded() {
                let encoded = code.encode(&block_of(&moments[moment], block), &squares);
                if Some(moment) == self.first_square {
                    squares = code.decode(&encoded, &squares);
                }
                planes[moment].extend(encoded.codes);
                scales.as_chunks_mut().0[scale] = encoded.scale.to_le_bytes();
            }
        }
        planes.push(scales);
        planes
    }

    /// The first `len` elements of some planes.
    pub fn decode(&self, planes: &[Vec<u8>], len: usize) -> Vec<Vec<f32>> {
        let mut moments = vec![Vec::with_capacity(len); self.moments];
        for ((values, plane), bytes) in moments.iter_mut().zip(&self.planes).zip(planes) {
            if plane.code.is_none() {
                Dtype::F32.decode(bytes, values);
            }
        }
        let scales = self.scales().map(|plane| planes[self.moments].chunks(plane.width as usize));
        for (block, scales) in scales.into_iter().flatten().enumerate().take(len.div_ceil(BLOCK)) {
            let mut squares = Block::default();
            for (moment, code, scale) in self.coded() {
                let codes = planes[moment].as_chunks().0[block];
                let scale = u16::from_le_bytes(scales.as_chunks().0[scale]);
                let values = code.decode(&Encoded { codes, scale }, &squares);
                if Some(moment) == self.first_square {
                    squares = values;
                }
                moments[moment].extend(values);
            }
        }
        moments.iter_mut().for_each(|values| values.truncate(len));
        moments
    }
}
