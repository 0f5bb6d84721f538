//! The shader compiler of Mesa's Radeon driver. Under `RADV_FORCE_FAMILY` the driver offers a null
//! device, which builds pipelines for that GPU and runs nothing. wgpu cannot open it.
#![expect(unsafe_code, reason = "it calls Vulkan directly")]

use std::ffi::{CStr, CString};

use anyhow::{Context, Result};
use ash::khr::pipeline_executable_properties as executables;
use ash::vk;

use crate::spirv::Shader;

/// The driver reports scratch memory for a whole wave of this many lanes.
const LANES: u64 = 64;

/// Its Vulkan objects last until the process ends.
pub struct Compiler {
    device: ash::Device,
    executables: executables::Device,
    _library: ash::Entry,
}

pub struct Compiled {
    pub disassembly: String,
    pub vgprs: u64,
    /// Spilled registers, and words of arrays that went to scratch memory.
    pub spills: u64,
}

impl Compiler {
    pub fn open() -> Result<Self> {
        // SAFETY: each call gets live handles, and structures that outlast it.
        unsafe {
            let library = ash::Entry::load().context("loading Vulkan")?;
            let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_3);
            let info = vk::InstanceCreateInfo::default().application_info(&application);
            let instance = library.create_instance(&info, None)?;
            let is_radv = |device: &vk::PhysicalDevice| {
                let mut driver = vk::PhysicalDeviceDriverProperties::default();
                let mut all = vk::PhysicalDeviceProperties2::default().push_next(&mut driver);
                instance.get_physical_device_properties2(*device, &mut all);
                driver.driver_id == vk::DriverId::MESA_RADV
            };
            let physical = instance.enumerate_physical_devices()?.into_iter().find(is_radv);
            let physical = physical.context(
                "Mesa's Radeon driver offers no null device: install mesa-vulkan-drivers, \
                 and leave VK_DRIVER_FILES unset",
            )?;

            let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
            let extensions = [executables::NAME.as_ptr(), ash::ext::robustness2::NAME.as_ptr()];
            // As wgpu does. Robust access limits which loads the compiler may merge.
            let features =
                vk::PhysicalDeviceFeatures::default().robust_buffer_access(true).shader_int64(true);
            let mut robustness =
                vk::PhysicalDeviceRobustness2FeaturesEXT::default().robust_buffer_access2(true);
            let mut reports = vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR::default()
                .pipeline_executable_info(true);
            let info = vk::DeviceCreateInfo::default()
                .queue_create_infos(&queues)
                .enabled_extension_names(&extensions)
                .enabled_features(&features)
                .push_next(&mut robustness)
                .push_next(&mut reports);
            let device = instance.create_device(physical, &info, None)?;
            let executables = executables::Device::new(&instance, &device);
            Ok(Self { device, executables, _library: library })
        }
    }

    pub fn compile(&self, shader: &Shader) -> Result<Compiled> {
        let executable = vk::PipelineExecutableInfoKHR::default().pipeline(self.pipeline(shader)?);
        // SAFETY: the pipeline is live, and was built to keep its statistics.
        let statistics =
            unsafe { self.executables.get_pipeline_executable_statistics(&executable) }?;
        let statistic = |name: &CStr| {
            let found = statistics.iter().find(|statistic| statistic.name_as_c_str() == Ok(name));
            // SAFETY: the driver reports these counts as u64, and any bits are a u64.
            let value = found.map(|statistic| unsafe { statistic.value.u64 });
            value.with_context(|| format!("the driver reports no {name:?}"))
        };
        let scratch_words = statistic(c"Scratch size")?.div_ceil(4 * LANES);
        Ok(Compiled {
            disassembly: self.disassembly(&executable)?,
            vgprs: statistic(c"VGPRs")?,
            spills: statistic(c"Spilled SGPRs")? + statistic(c"Spilled VGPRs")?.max(scratch_words),
        })
    }

    fn pipeline(&self, shader: &Shader) -> Result<vk::Pipeline> {
        let set_layout = |group: u32| {
            let bindings = shader.buffers.iter().filter(|buffer| buffer.group == group);
            let bindings = bindings.map(|buffer| {
                vk::DescriptorSetLayoutBinding::default()
                    .binding(buffer.binding)
                    .descriptor_count(1)
                    .stage_flags(vk::ShaderStageFlags::COMPUTE)
                    .descriptor_type(match buffer.uniform {
                        true => vk::DescriptorType::UNIFORM_BUFFER,
                        false => vk::DescriptorType::STORAGE_BUFFER,
                    })
            });
            let bindings: Vec<_> = bindings.collect();
            let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            // SAFETY: the device is live, and the bindings outlast the call.
            unsafe { self.device.create_descriptor_set_layout(&info, None) }
        };
        let groups = shader.buffers.iter().map(|buffer| buffer.group + 1).max().unwrap_or(0);
        let sets = (0..groups).map(set_layout).collect::<Result<Vec<_>, _>>()?;
        let name = CString::new(shader.entry_point)?;
        // SAFETY: naga has validated the module, and the layout has every binding that it declares.
        unsafe {
            let info = vk::PipelineLayoutCreateInfo::default().set_layouts(&sets);
            let layout = self.device.create_pipeline_layout(&info, None)?;
            let info = vk::ShaderModuleCreateInfo::default().code(&shader.words);
            let stage = vk::PipelineShaderStageCreateInfo::default()
                .stage(vk::ShaderStageFlags::COMPUTE)
                .module(self.device.create_shader_module(&info, None)?)
                .name(&name);
            let flags = vk::PipelineCreateFlags::CAPTURE_STATISTICS_KHR
                | vk::PipelineCreateFlags::CAPTURE_INTERNAL_REPRESENTATIONS_KHR;
            let info =
                vk::ComputePipelineCreateInfo::default().flags(flags).stage(stage).layout(layout);
            let built = self.device.create_compute_pipelines(Default::default(), &[info], None);
            Ok(built.map_err(|(_, error)| error)?[0])
        }
    }

    fn disassembly(&self, executable: &vk::PipelineExecutableInfoKHR<'_>) -> Result<String> {
        // SAFETY: the first call gives each text's size, and the second fills a buffer of that size.
        unsafe {
            let mut texts =
                self.executables.get_pipeline_executable_internal_representations(executable)?;
            let index = texts.iter().position(|text| text.name_as_c_str() == Ok(c"Assembly"));
            let index = index.context("this build of the driver has no disassembler")?;
            let mut bytes = vec![0u8; texts[index].data_size];
            texts[index].p_data = bytes.as_mut_ptr().cast();
            let fill = self.executables.fp().get_pipeline_executable_internal_representations_khr;
            let mut count = texts.len() as u32;
            fill(self.device.handle(), executable, &mut count, texts.as_mut_ptr()).result()?;
            Ok(CStr::from_bytes_until_nul(&bytes)?.to_str()?.to_owned())
        }
    }
}
