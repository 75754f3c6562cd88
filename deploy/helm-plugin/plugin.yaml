# Helm 4 runs a post-renderer only as a plugin. This one is the `nodekeeper` command on the PATH, so that the same
# `helm` command works on Helm 3, which needs no plugin. See docs/how-to/kuberay.md.
apiVersion: v1
type: postrenderer/v1
name: nodekeeper
version: 1.0.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: ${HELM_PLUGIN_DIR}/run.sh
