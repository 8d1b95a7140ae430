version: v2
managed:
  enabled: true
  override:
    - file_option: go_package
      path: ackgate/v1
      value: github.com/ackgate/ackgate/clients/go/gen/ackgatev1
inputs:
  - directory: ../../proto
    paths:
      - ../../proto/ackgate/v1/worker.proto
      - ../../proto/ackgate/v1/publisher.proto
plugins:
  - local: [go, -C, tools, tool, protoc-gen-go]
    out: gen
    opt: module=github.com/ackgate/ackgate/clients/go/gen
  - local: [go, -C, tools, tool, protoc-gen-go-grpc]
    out: gen
    opt: module=github.com/ackgate/ackgate/clients/go/gen
