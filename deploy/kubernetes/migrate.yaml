apiVersion: batch/v1
kind: Job
metadata:
  name: tarry-migrate
  labels: {app.kubernetes.io/component: migrate}
spec:
  # A Job cannot be changed, so this one makes way for the next release's.
  ttlSecondsAfterFinished: 300
  template:
    metadata:
      labels: {app.kubernetes.io/component: migrate}
    spec:
      restartPolicy: OnFailure
      containers:
        - name: migrate
          image: tarry
          command: [tarry, migrate]
          envFrom:
            - secretRef: {name: tarry}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
