from cortex.hooks.apply_patch import patches_in as patches_in
