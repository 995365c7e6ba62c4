apiVersion: batch/v1
kind: CronJob
metadata:
  name: tarry-prune
spec:
  # It deletes history. Choose the age below, then set this to false.
  suspend: true
  schedule: "17 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: OnFailure
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
          containers:
            - name: prune
              image: tarry
              command: [tarry, prune, --older-than, 90d]
              envFrom:
                - secretRef: {name: tarry}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              resources:
                requests: {cpu: 100m, memory: 128Mi}
