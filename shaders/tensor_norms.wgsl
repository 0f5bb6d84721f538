// One workgroup for each tensor turns its partial sums into norms: that of its gradient,
// or those that a rule's first pass asked for.

@compute @workgroup_size(THREADS)
fn tensor_norms(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let params = dispatch_params();
    let index = flat_index(id, grid);
    let tensor = load_tensor(item_of(params, index));
    // No early return: the barriers must be reached whatever a buffer holds.
    let writes = thread == 0u && index < params.count;
    if OF_GRADIENT {
        let total = total_of(tensor.partials, tensor.partial_count, PARTIAL_WORDS, thread);
        if writes {
            table[tensor.gradient_norm] = gradient_norm(total);
        }
    } else {
        let reduced = total_of(tensor.reduced, tensor.reduced_count, 2u * PARTIAL_WORDS, thread);
        workgroupBarrier();
        let weights = total_of(tensor.reduced + PARTIAL_WORDS, tensor.reduced_count, 2u * PARTIAL_WORDS, thread);
        if writes {
            var params = load_step_params(tensor.step_params);
            params.norm = bitcast<f32>(to_bits(root_of(reduced)));
            params.weight_norm = bitcast<f32>(to_bits(root_of(weights)));
            store_step_params(tensor.step_params, params);
        }
    }
}
