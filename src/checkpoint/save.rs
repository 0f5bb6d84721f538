//! Writing a checkpoint.

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;

use safetensors::tensor::Metadata;
use serde::Serialize;

use super::IN_MEMORY;
use super::format::{Array, Listing, MANIFEST_KEY, Manifest, TENSORS_KEY, VERSION, VERSION_KEY};
use crate::header::MAX_HEADER_BYTES;
use crate::rules::json::to_object;
use crate::state::{Progress, Status};
use crate::{Error, Optimizer, Result, Rule};

/// A `Vec` that gives an error, and does not abort, when memory runs out.
struct Growing(Vec<u8>);

impl Write for Growing {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.try_reserve(bytes.len())?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl<R: Rule + Serialize> Optimizer<R> {
    /// Saves the state and hyper-parameters as of all work submitted so far, for
    /// [`Checkpoint`](crate::Checkpoint) to load. The weights and their averages
    /// are the caller's to save.
    ///
    /// The file is replaced in one move when it is whole, so a save that fails
    /// leaves the old one. The state passes through the host a piece at a time.
    #[cfg(not(target_family = "wasm"))]
    pub async fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        use atomic_write_file::AtomicWriteFile;
        let path = path.as_ref();
        let failed = |error: std::io::Error| Error::file(path, error);
        let mut file = std::io::BufWriter::new(AtomicWriteFile::open(path).map_err(failed)?);
        self.write_checkpoint(&mut file, path).await?;
        file.into_inner().map_err(Into::into).and_then(AtomicWriteFile::commit).map_err(failed)
    }

    /// The bytes of the file that `save` would write, for a browser or a store of your own.
    /// [`Checkpoint::from_bytes`](crate::Checkpoint::from_bytes) reads them.
    pub async fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = Growing(Vec::new());
        self.write_checkpoint(&mut bytes, IN_MEMORY.as_ref()).await?;
        Ok(bytes.0)
    }

    /// `path` names the file in errors.
    async fn write_checkpoint(&self, file: &mut impl Write, path: &Path) -> Result<()> {
        let failed = |error: std::io::Error| Error::file(path, error);
        // Bad hyper-parameters would replace a good file with one that cannot load.
        self.config.validate_settings(&self.kernels.blueprint.form)?;
        let tensors = &self.config.tensors;
        let status = self.tally.read_status(&self.gpu).await?;
        let progress = self.tally.read_progress(&self.gpu, 0..tensors.len()).await?;
        let header = self.header(&status, &progress).map_err(|error| Error::file(path, error))?;

        let steps: Vec<_> = progress.iter().map(|progress| i64::from(progress.step)).collect();
        for bytes in
            [&(header.len() as u64).to_le_bytes(), &header[..], bytemuck::cast_slice(&steps)]
        {
            file.write_all(bytes).map_err(failed)?;
        }
        let mut regions = Vec::new();
        for plane in 0..self.state.codec.widths().len() {
            for (index, tensor) in tensors.iter().enumerate() {
                regions.extend(self.state.regions(index, plane, 0..tensor.len));
            }
        }
        self.gpu.download(&regions, |_, bytes| file.write_all(bytes).map_err(failed)).await
    }

    /// It lists the step counts, then each plane for every tensor in turn.
    fn header(
        &self,
        status: &Status,
        progress: &[Progress],
    ) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
        let groups =
            self.config.groups.iter().map(|group| Ok(group.with_rule(to_object(&group.rule)?)));
        let manifest = Manifest {
            groups: groups.collect::<serde_json::Result<_>>()?,
            options: self.config.options,
            loss_scale: status.loss_scale.into(),
            clean_steps: status.clean_steps,
            skips: status.skips,
            steps: status.steps,
        };
        let listings = self.config.tensors.iter().zip(progress).map(|(tensor, progress)| Listing {
            name: tensor.name.clone(),
            len: tensor.len,
            group: tensor.group,
            average_started: progress.average_started != 0,
        });
        let listings: Vec<_> = listings.collect();

        let (form, codec) = (&self.kernels.blueprint.form, &self.state.codec);
        let mut arrays: Vec<_> =
            listings.iter().map(|listing| Array::step(&listing.name)).collect();
        for plane in 0..codec.widths().len() {
            arrays.extend(listings.iter().map(|listing| Array::plane(form, codec, plane, listing)));
        }
        let (mut infos, mut end) = (Vec::new(), 0);
        for array in arrays {
            let info = array.info(end)?;
            end = info.data_offsets.1;
            infos.push((array.key, info));
        }
        let metadata = HashMap::from([
            (VERSION_KEY.into(), VERSION.into()),
            (MANIFEST_KEY.into(), serde_json::to_string(&manifest)?),
            (TENSORS_KEY.into(), serde_json::to_string(&listings)?),
        ]);
        let mut header = serde_json::to_vec(&Metadata::new(Some(metadata), infos)?)?;
        header.resize(header.len().next_multiple_of(8), b' ');
        if header.len() as u64 > MAX_HEADER_BYTES {
            return Err("too many tensors for one safetensors header of 100 MB".into());
        }
        Ok(header)
    }
}
