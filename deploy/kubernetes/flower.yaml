apiVersion: apps/v1
kind: Deployment
metadata:
  name: tarry-flower
spec:
  # Flower keeps what it has seen in memory, so two would show different things.
  replicas: 1
  selector:
    matchLabels: &flower {app.kubernetes.io/component: flower}
  template:
    metadata:
      labels: *flower
    spec:
      containers:
        - name: flower
          image: tarry
          command: [tarry, flower, --host, 0.0.0.0, --port, "5555"]
          ports:
            - {name: http, containerPort: 5555}
          env:
            - name: TARRY_BROKER_URL
              valueFrom:
                secretKeyRef: {name: tarry, key: TARRY_BROKER_URL}
            - name: TARRY_FLOWER_AUTH
              valueFrom:
                secretKeyRef: {name: tarry, key: TARRY_FLOWER_AUTH}
          livenessProbe:
            httpGet: {path: /healthcheck, port: http}
            initialDelaySeconds: 30
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /healthcheck, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: tarry-flower
spec:
  selector: {app.kubernetes.io/component: flower}
  ports:
    - {name: http, port: 5555, targetPort: http}
