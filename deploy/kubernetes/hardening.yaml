# What the pods share: the "restricted" Pod Security Standard, and nothing writable but /tmp.
- {op: add, path: /spec/template/spec/automountServiceAccountToken, value: false}
# A Service's variables would look like Tarry's settings: TARRY_API_PORT and so on.
- {op: add, path: /spec/template/spec/enableServiceLinks, value: false}
- op: add
  path: /spec/template/spec/securityContext
  value: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
- op: add
  path: /spec/template/spec/containers/0/securityContext
  value: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
- {op: add, path: /spec/template/spec/volumes, value: [{name: tmp, emptyDir: {}}]}
- {op: add, path: /spec/template/spec/containers/0/volumeMounts, value: [{name: tmp, mountPath: /tmp}]}
