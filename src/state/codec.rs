//! A rule's moments as planes of bytes, in either format.

use super::BLOCK;
use super::q8::{Block, Code, Coded};
use crate::rules::Form;
use crate::{Dtype, MomentKind, StateFormat};

/// There is a plane for each moment. `q8` adds one for the scales, where a block's lie side by side.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Codec {
    pub format: StateFormat,
    /// How each moment is coded in `q8`.
    pub codes: Vec<Code>,
    /// The moment that ratios are measured against.
    pub first_square: Option<usize>,
}

impl Codec {
    pub fn new(form: &Form, format: StateFormat) -> Self {
        let first_square = form.moments.iter().position(|(_, kind)| *kind == MomentKind::Square);
        let code = |(_, kind): &(_, MomentKind)| match (kind, first_square) {
            (MomentKind::Signed, Some(_)) => Code::Ratio,
            (MomentKind::Signed, None) => Code::Signed,
            _ => Code::Square,
        };
        let format = if form.moments.is_empty() { StateFormat::F32 } else { format };
        Self { format, codes: form.moments.iter().map(code).collect(), first_square }
    }

    /// The bytes of a block in each plane.
    pub fn widths(&self) -> Vec<u64> {
        let (moments, block) = (self.codes.len(), BLOCK as u64);
        match self.format {
            StateFormat::F32 => vec![4 * block; moments],
            StateFormat::Q8 => [vec![block; moments], vec![self.scale_bytes() as u64]].concat(),
        }
    }

    /// The bytes that `len` elements take in a plane of this width. Codes come in whole blocks.
    pub fn plane_bytes(&self, width: u64, len: u64) -> u64 {
        match self.format {
            StateFormat::F32 => 4 * len,
            StateFormat::Q8 => width * len.div_ceil(BLOCK as u64),
        }
    }

    /// A thread writes whole words, so the scales of a block are padded to some.
    fn scale_bytes(&self) -> usize {
        (2 * self.codes.len()).next_multiple_of(4)
    }

    /// Moments in the order to code them: what ratios depend on comes first.
    fn order(&self) -> impl Iterator<Item = usize> {
        let rest = (0..self.codes.len()).filter(|&moment| Some(moment) != self.first_square);
        self.first_square.into_iter().chain(rest)
    }

    /// The planes of some elements, from the start of a block.
    pub fn encode(&self, moments: &[Vec<f32>]) -> Vec<Vec<u8>> {
        if self.format == StateFormat::F32 {
            return moments.iter().map(|values| Dtype::F32.encode(values).into_owned()).collect();
        }
        let blocks = moments[0].len().div_ceil(BLOCK);
        let mut planes = vec![Vec::with_capacity(blocks * BLOCK); moments.len()];
        let mut scales = vec![0; blocks * self.scale_bytes()];
        for (block, scales) in scales.chunks_mut(self.scale_bytes()).enumerate() {
            let mut squares = Block::default();
            for moment in self.order() {
                let coded = self.codes[moment].encode(&block_of(&moments[moment], block), &squares);
                if Some(moment) == self.first_square {
                    squares = Code::Square.decode(&coded, &squares);
                }
                planes[moment].extend(coded.codes);
                scales.as_chunks_mut().0[moment] = coded.scale.to_le_bytes();
            }
        }
        planes.push(scales);
        planes
    }

    /// The first `len` elements of some planes.
    pub fn decode(&self, planes: &[Vec<u8>], len: usize) -> Vec<Vec<f32>> {
        let mut moments = vec![Vec::new(); self.codes.len()];
        if self.format == StateFormat::F32 {
            moments.iter_mut().zip(planes).for_each(|(out, plane)| Dtype::F32.decode(plane, out));
        } else {
            for (block, scales) in planes[moments.len()].chunks(self.scale_bytes()).enumerate() {
                let mut squares = Block::default();
                for moment in self.order() {
                    let codes = planes[moment].as_chunks().0[block];
                    let scale = u16::from_le_bytes(scales.as_chunks().0[moment]);
                    let values = self.codes[moment].decode(&Coded { codes, scale }, &squares);
                    if Some(moment) == self.first_square {
                        squares = values;
                    }
                    moments[moment].extend(values);
                }
            }
        }
        moments.iter_mut().for_each(|values| values.truncate(len));
        moments
    }
}

/// One block of the values, with zeros past their end.
pub(crate) fn block_of(values: &[f32], block: usize) -> Block {
    std::array::from_fn(|i| values.get(block * BLOCK + i).copied().unwrap_or(0.0))
}
