//! The header of a safetensors file, read with no trust in the sizes that it claims.

use std::io::{Read, Seek, SeekFrom};

use safetensors::tensor::Metadata;

/// The most that safetensors readers accept.
pub const MAX_HEADER_BYTES: u64 = 100_000_000;

/// The header of a file that is whole, and where its data starts.
pub fn read_header(
    file: &mut (impl Read + Seek),
) -> Result<(Metadata, u64), Box<dyn std::error::Error>> {
    let size = file.seek(SeekFrom::End(0))?;
    file.rewind()?;
    let mut prefix = [0; 8];
    if size >= 8 {
        file.read_exact(&mut prefix)?;
    }
    let header_bytes = u64::from_le_bytes(prefix);
    if header_bytes > MAX_HEADER_BYTES || header_bytes + 8 > size {
        return Err("it is cut short, or is not a safetensors file".into());
    }
    let mut header = vec![0; header_bytes as usize];
    file.read_exact(&mut header)?;
    let header: Metadata =
        serde_json::from_slice(&header).map_err(|error| format!("bad header: {error}"))?;
    let data_start = header_bytes + 8;
    match data_start.saturating_add(header.data_len() as u64) {
        whole if whole == size => Ok((header, data_start)),
        whole => Err(format!(
            "it is cut short or padded: it has {size} bytes, and its header says {whole}"
        )
        .into()),
    }
}
