# Save as .gitlab-ci.yml in a repository that holds lockstep's source at its root.
stages: [run, report]

run:
  stage: run
  image: nvidia/cuda:13.0.0-devel-ubuntu24.04
  tags: [gpu]  # the tag of your GPU runners
  parallel: 2
  timeout: 1h
  script:
    - tools/run --backend cuda --strict --shard "$CI_NODE_INDEX/$CI_NODE_TOTAL" --out "shards/$CI_NODE_INDEX"
  artifacts:
    when: always
    paths: [shards]

# Fails if a case failed or a shard is missing.
report:
  stage: report
  image: debian:12
  when: always
  script:
    - tools/packages.sh build && meson setup build && ninja -C build program
    - build/lockstep merge shards/*/report.json --out report
  artifacts:
    when: always
    expose_as: lockstep report
    paths: [report/]
    reports:
      junit: report/junit.xml
