- topology: racks
  block: {blocks: [{block: rack1, nodes: "gpu[01-18]"}]}
- topology: fabric
  cluster_default: true
  tree:
    switches:
      - switch: spine
        children: leaf1
      - switch: leaf1
        nodes: gpu[01-18]
