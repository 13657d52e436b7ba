---
# Makes `node_dir` the same as the controller's definitions. The copy comes first, so that a wrong
# path fails before anything is deleted.
- name: Copy the definitions
  ansible.builtin.copy:
    src: "{{ definitions }}/"
    dest: "{{ node_dir }}/"
    mode: "0600"
    directory_mode: "0700"
  register: copied

- name: List the node's definitions
  ansible.builtin.find:
    paths: "{{ node_dir }}"
    recurse: true
  register: on_node

- name: Delete those that the controller no longer has
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: "{{ on_node.files | default([]) | map(attribute='path') | list }}"
  when: original is not exists
  vars:
    original: >-
      {{ lookup('ansible.builtin.first_found', definitions) }}/{{ item | relpath(node_dir) }}
  register: deleted

# Where a play ignores a node that cannot be reached, it must not go on with half of the files.
- name: Fail if the node was lost meanwhile
  ansible.builtin.assert:
    that: ([copied, on_node] + deleted.results | default([])) | select('unreachable') | list | length == 0
    quiet: true
